import os

from eventflow.compute.walk import walk_folder


def names(top, **options):
    return sorted(os.path.relpath(entry.path, top) for entry in walk_folder(top, **options))


def test_a_walk_lists_links_without_following_them(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/file").touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert names(tmp_path) == ["a", "a/b", "a/b/file", "a/loop"]
    assert names(tmp_path, enter=lambda path: not path.endswith("/b")) == ["a", "a/b", "a/loop"]


def test_a_file_or_a_missing_folder_has_nothing_below_it(tmp_path):
    (tmp_path / "file").touch()
    assert names(tmp_path / "file") == []
    assert names(tmp_path / "absent") == []
