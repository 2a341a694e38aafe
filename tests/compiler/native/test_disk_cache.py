import os

import pytest

from twinstep.compiler.native import disk_cache, loader
from twinstep.compiler.native.driver import Call, CallTable
from twinstep.compiler.native.function import Function

KEY, OTHER_KEY = "ab" + "0" * 62, "ab" + "1" * 62


@pytest.fixture(autouse=True)
def root(monkeypatch, tmp_path):
    monkeypatch.setenv("TWINSTEP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(root):
    return sorted(path for path in root.rglob("*") if path.is_file())


def load_afresh():
    return loader.load.__wrapped__(Function().text())


def test_a_second_load_compiles_nothing(monkeypatch):
    CallTable([])
    load_afresh()
    monkeypatch.delattr(loader, "compile_object")
    assert CallTable([Call(load_afresh(), [], 1)]).run(()) == 0


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda old: old[:100], lambda old: old[:-9] + b"\xff" + old[-8:]]
)
def test_a_damaged_entry_is_compiled_again(root, damage):
    load_afresh()
    [entry] = entries(root)
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    load_afresh()
    assert entry.read_bytes() == whole


def test_an_entry_under_another_name_is_ignored(root):
    disk_cache.write(KEY, b"code")
    [entry] = entries(root)
    entry.rename(entry.with_name(OTHER_KEY))
    assert disk_cache.read(OTHER_KEY) is None


def test_an_unusable_folder_is_harmless(root):
    root.write_text("a file in the folder's place")
    assert CallTable([Call(load_afresh(), [], 1)]).run(()) == 0


def test_entries_are_private_and_a_shared_folder_is_not_trusted(root):
    disk_cache.write(KEY, b"code")
    assert all(path.stat().st_mode & 0o077 == 0 for path in root.rglob("*"))
    assert disk_cache.read(KEY) == b"code"
    next(root.iterdir()).chmod(0o777)
    assert disk_cache.read(KEY) is None


def test_the_least_recently_used_entry_goes_first(root):
    third = bytes(disk_cache.SHARD_BYTES // 3)
    for key in (KEY, OTHER_KEY):
        disk_cache.write(key, third)
    for entry in entries(root):
        os.utime(entry, (0, 0))
    disk_cache.read(KEY)
    disk_cache.write("ab" + "2" * 62, third)
    assert [entry.name[2] for entry in entries(root)] == ["0", "2"]
