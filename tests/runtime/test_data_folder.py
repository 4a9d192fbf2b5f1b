import shutil

from tests.endpoint import Scripted, call, calls, text_of
from tests.harness import assert_sound, cli, playing, research


def test_in_a_task_with_no_data_the_data_folder_is_like_any_other(toy, out, tmp_path):
    shutil.rmtree(toy / "data")
    command = "cat data/made data/written inputs/made > answer.txt"
    work = calls(
        call("bash", command="mkdir data inputs; printf 1 > data/made; printf 3 > inputs/made"),
        call("write_file", path="data/written", content="2"),
        call("bash", command=command),
        call("submit", summary="joined", command=command),
    )
    with Scripted(playing([work, call("bash", command="rm data/made; touch data/later")])) as server:
        assert research(toy, out, server, "--max-calls", 2)
    assert (out / "result/answer.txt").read_text() == "123"
    cli("reproduce", out)
    cli("replay", out, "--to", "best", "--into", tmp_path / "best")
    cli("rewind", out, "--to", "stage:1")
    with Scripted(playing([])) as server:
        cli("resume", out, "--base-url", server.url, "--max-calls", 3)
    for folder in (out / "result/code", tmp_path / "best", out / "workers/w0"):
        assert {path.name: path.read_text() for path in folder.glob("data/*")} == {
            "made": "1",
            "written": "2",
        }
    assert_sound(out)


def test_a_researcher_who_replaces_the_tasks_data_is_told(toy, out):
    acts = [call("bash", command="ls data/"), call("bash", command="rm data; mkdir data; touch data/mine")]
    with Scripted(playing(acts)) as server:
        research(toy, out, server, "--max-calls", 3, code=1)
    told = ["data/ was removed or replaced" in text_of(request) for request in server.requests]
    assert told == [False, False, True]
