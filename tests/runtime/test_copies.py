import subprocess

from tests.endpoint import Scripted, call, calls
from tests.harness import assert_sound, cli, column, spawn, wait_for, with_model

EXITS = {"stop": 1, "resume": 1}  # The copies end with no result.


def test_no_command_on_a_copy_of_a_live_run_harms_the_original(toy, out, tmp_path):
    training = "until test -e go; do sleep 0.05; done; echo 4 > answer.txt"
    with Scripted([calls(call("bash", command=training), call("submit", summary="trained"))]) as server:
        original = spawn("run", toy, "--out", out, *with_model(server), "--max-calls", 1)
        try:
            wait_for(out, "command_started")
            commands = [["status"], ["gc"], ["steer", "-m", "Hm."], ["rewind", "--to", "start"]]
            for name, *options in [*commands, ["stop"], ["resume"]]:
                # A file in the cache may vanish while it is being copied.
                subprocess.run(["cp", "-a", out, tmp_path / name], check=False)
                cli(name, tmp_path / name, *options, code=EXITS.get(name, 0))
            (out / "workers/w0/go").touch()
            assert original.wait(60) == 0
        finally:
            original.kill()
            original.communicate()
    assert column(out, "SELECT exit_code FROM commands") == [0]
    assert column(out, "SELECT score FROM stages") == [4]
    assert_sound(out)
