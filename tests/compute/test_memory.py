import pytest

TOUCH = "import mmap, time\n{}\nfor start in range(0, len(pages), 4096): {}\ntime.sleep({})"


def test_reading_a_mapped_file_is_not_using_memory(bench):
    with open(bench.root / "array", "wb") as file:
        file.truncate(120 << 20)
    mapping = "file = open('array'); pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)"
    done = bench.run(bench.script(TOUCH.format(mapping, "pages[start]", 0.8)), memory_bytes=60 << 20)
    assert (done.outcome, done.exit_code) == ("exited", 0)
    assert done.usage.peak_memory_bytes < 60 << 20


@pytest.mark.parametrize("flags", ["MAP_SHARED", "MAP_PRIVATE"])
def test_a_mapping_with_no_file_behind_it_is_memory(bench, flags):
    mapping = f"pages = mmap.mmap(-1, 120 << 20, mmap.{flags})"
    done = bench.run(bench.script(TOUCH.format(mapping, "pages[start] = 1", 300)), memory_bytes=60 << 20)
    assert done.outcome == "out_of_memory"
