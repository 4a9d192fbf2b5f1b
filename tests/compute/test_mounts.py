"""Libraries and pretrained models that lie outside the system's folders."""

import json
import shutil
import subprocess

import pytest

from eventflow.compute.mounts import pretrained_models
from tests.endpoint import Scripted
from tests.harness import answer, playing, research

CACHE = "home/.cache/huggingface"
MODEL = "hub/models--acme--tiny-v1"


def cache_a_model(bench, cache=CACHE):
    """The layout that huggingface_hub writes."""
    bench.put(f"{cache}/{MODEL}/blobs/5e1f", "weights\n")
    snapshot = bench.put(f"{cache}/{MODEL}/snapshots/c0de/config.json", "{}").parent
    (snapshot / "model.safetensors").symlink_to("../../blobs/5e1f")
    for name in ("token", "stored_tokens"):
        bench.put(f"{cache}/{name}", "hf_TREASURE\n")


@pytest.mark.parametrize(
    ("cache", "mount"),
    [(CACHE, CACHE), (CACHE, f"{CACHE}/hub"), (CACHE, "home/.cache"), ("shared/hf", "shared/hf")],
)
def test_a_mounted_cache_is_where_hugging_face_looks_and_its_token_is_not(confined, cache, mount):
    cache_a_model(confined, cache)
    confined.configure(mounts=(str(confined.top / mount),))
    assert pretrained_models(confined.sandbox.mounts) == ("acme/tiny-v1",)
    weights = f"{MODEL}/snapshots/c0de/model.safetensors"
    done = confined.run(f"cd ~/.cache/huggingface && mkdir hub/.locks && cat {weights}; echo $HF_HUB_OFFLINE")
    assert done.output == "weights\n1\n"
    assert confined.run(f"grep -Rs TREASURE ~ {confined.top / cache}").output == ""
    assert confined.run(f"echo >> ~/.cache/huggingface/{weights}").exit_code == 1


def test_a_mount_from_the_users_home_has_the_same_place_in_the_workers(each):
    each.put("home/.cache/torch/hub/checkpoints/net.pth", "net\n")
    each.put("home/nltk_data/words", "words\n")
    each.configure(mounts=(str(each.top / "home/.cache"), str(each.top / "home/nltk_data")))
    done = each.run("mkdir ~/.cache/mine && cat ~/.cache/torch/hub/checkpoints/net.pth ~/nltk_data/words")
    assert done.output == "net\nwords\n"


def test_linking_mounts_follows_no_link_that_a_command_left_in_its_home(confined):
    cache_a_model(confined)
    (elsewhere := confined.top / "elsewhere").mkdir()
    confined.configure(mounts=(str(confined.top / CACHE),))
    assert confined.run(f"rm -r ~/.cache && ln -s {elsewhere} ~/.cache").exit_code == 0
    assert confined.run("true").exit_code == 0
    assert list(elsewhere.iterdir()) == []


def test_only_models_with_weights_are_listed_and_a_plain_folder_goes_by_its_path(bench):
    for name in ("hub/models--no--weights/snapshots/1/config.json", "a/b/config.json", "a/b/model.bin"):
        bench.put(f"models/{name}", "")
    assert pretrained_models([str(bench.top / "models")]) == (str(bench.top / "models/a/b"),)


def test_the_prompt_lists_the_mounts_and_their_models(bench, toy):
    cache_a_model(bench)
    with Scripted(playing([answer(1)])) as server:
        research(toy, bench.top / "out", server, "--mount", "~/.cache/huggingface", "--max-calls", "1")
    asked = json.dumps(server.requests[0])
    assert f"Mounted read-only: {bench.top / CACHE}." in asked
    assert "names or paths: acme/tiny-v1." in asked


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("folder", ["opt/mpi/lib", "home"])
def test_the_library_path_and_cuda_home_are_readable_and_show_no_more(confined, monkeypatch, folder):
    top = confined.top
    source = confined.put("opt/store/seven.c", "int seven(void) { return 7; }")
    subprocess.run(["cc", "-shared", source, "-o", top / "opt/store/libseven.so.1.0"], check=True)
    (top / folder).mkdir(parents=True, exist_ok=True)
    (top / folder / "libseven.so.1").symlink_to(top / "opt/store/libseven.so.1.0")
    confined.put("opt/cuda-13/bin/nvcc", "#!/bin/sh\necho nvcc").chmod(0o755)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{top / folder}::.:{top}/task/private")
    monkeypatch.setenv("CUDA_HOME", str(top / "opt/cuda-13"))
    load = confined.script("import ctypes; print(ctypes.CDLL('libseven.so.1').seven())")
    assert confined.run(f"{load}; nvcc; grep -Rs TREASURE {top} {top}/home/diary").output == "7\nnvcc\n"


def test_a_single_file_can_be_mounted(each):
    weights = each.put("shared/weights.bin", "weights\n")
    each.configure(mounts=(str(weights),))
    assert each.run(f"cat {weights}").output == "weights\n"
