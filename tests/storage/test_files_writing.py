"""Saving keeps a file's permissions, and writes only what its loader reads back."""

import os
import stat
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from gym_atlas import Level, Problem, RewardMachine, save_problems
from gym_atlas.rendering import save_gif, save_png
from gym_atlas.storage.archives import load_arrays, save_arrays
from gym_atlas.storage.files import write_atomically
from gym_atlas.storage.states import open_state, save_state

PROBLEM = Problem(Level.parse("# # # #\n# > kr #\n# # # #"), RewardMachine.chain("carrying_key"))
FRAME = np.zeros((4, 4, 3), np.uint8)
WRITERS = {
    "level": PROBLEM.level.save,
    "task": PROBLEM.task.save,
    "problems": lambda path: save_problems([PROBLEM], path),
    "state": lambda path: save_state(path, "test", 1, {"count": 1}),
    "png": lambda path: save_png(FRAME, path),
    "gif": lambda path: save_gif([FRAME], path),
}
USER_ID, GROUP_ID = 54321, 54322
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def path():
    """Yield an existing file in a directory that any user can reach, unlike `tmp_path`."""
    previous_umask = os.umask(0o022)
    with TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        Path(directory, "file").write_bytes(b"old")
        yield Path(directory, "file")
    os.umask(previous_umask)


@contextmanager
def drop_privileges():
    if os.geteuid() != 0:
        yield
        return
    os.setresuid(USER_ID, USER_ID, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o750])
@pytest.mark.parametrize("writer", WRITERS)
def test_saving_keeps_the_mode(path, writer, mode):
    path.chmod(mode)
    WRITERS[writer](path)
    assert get_mode(path) == mode and path.read_bytes() != b"old"


def test_a_new_file_follows_the_umask(path):
    write_atomically(path.with_name("new"), b"new")
    assert get_mode(path.with_name("new")) == 0o644


def test_the_temporary_file_is_private_from_its_creation(path, monkeypatch):
    modes, open_descriptor = [], os.open

    def record_mode(*arguments, **keywords):
        descriptor = open_descriptor(*arguments, **keywords)
        modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    path.chmod(0o640)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", record_mode)
        write_atomically(path, b"new")
    assert modes == [0o600]


def test_saving_updates_the_modification_time(path):
    os.utime(path, (0, 0))
    write_atomically(path, b"new")
    assert path.stat().st_mtime > 0


@requires_root
def test_saving_keeps_the_owner_and_the_group(path):
    os.chown(path, USER_ID, GROUP_ID)
    write_atomically(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == (USER_ID, GROUP_ID)


@requires_root
def test_another_group_does_not_inherit_the_group_permissions(path):
    os.chown(path, USER_ID, GROUP_ID)
    path.chmod(0o664)
    with drop_privileges():
        write_atomically(path, b"new")
    assert path.stat().st_gid != GROUP_ID and get_mode(path) == 0o644


def test_a_read_only_file_is_not_replaced(path):
    path.chmod(0o444)
    with drop_privileges(), pytest.raises(PermissionError) as error:
        write_atomically(path, b"new")
    assert error.value.filename == str(path) and path.read_bytes() == b"old"


def test_a_symbolic_link_is_followed(path):
    link = path.with_name("link")
    link.symlink_to(path.name)
    path.chmod(0o600)
    write_atomically(link, b"new")
    assert link.is_symlink() and (path.read_bytes(), get_mode(path)) == (b"new", 0o600)


def test_a_fifo_is_written_and_not_replaced(path):
    fifo = path.with_name("fifo")
    os.mkfifo(fifo)
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(fifo, b"new")
        assert reader.read() == b"new" and fifo.is_fifo()


def test_a_redirected_descriptor_is_written_at_its_offset(path):
    with path.open("wb", buffering=0) as output:
        link = path.with_name("stdout")
        link.symlink_to(f"/dev/fd/{output.fileno()}")
        output.write(b"first ")
        write_atomically(link, b"second ")
        output.write(b"third")
    assert path.read_bytes() == b"first second third"


def test_empty_mappings_are_read_back(path):
    state = {"counts": {}, "outer": {"inner": {}, "steps": 3}}
    save_state(path, "test", 1, state)
    with open_state(path, "test", 1) as loaded:
        assert loaded == state


def test_lists_of_numbers_are_read_back(path):
    state = {"values": [1, np.float32(0.1), np.nan, True], "rows": [np.ones(2), np.zeros(2)]}
    save_state(path, "test", 1, state)
    with open_state(path, "test", 1) as loaded:
        np.testing.assert_equal(loaded, state)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"wins": {"search/corner": 1}}, "got 'search/corner' in 'wins'"),
        ({"wins": {(1, 2): 1}}, r"got \(1, 2\)"),
        ({1: 1, "1": 2}, "distinct as text"),
        ({"a\0b": 1}, "not a valid name"),
        ({"best": None}, "'best' must be"),
        ({"pair": [1, "a"]}, "'pair' must be"),
        ({"pair": [2**53 + 1, 0.5]}, "'pair' must be"),
        ({"pair": [np.int64(2**53 + 1), 0.5]}, "'pair' must be"),
        ({"seeds": [2**63 + 1, -1]}, "'seeds' must be"),
        ({"scores": np.ma.array([1, 2], mask=[0, 1])}, "'scores' must be"),
        ({"rows": np.zeros(1, [(f"field_{index}", "u1") for index in range(600)])}, "fewer fields"),
    ],
)
def test_a_state_that_would_load_differently_is_not_saved(path, state, message):
    with pytest.raises(ValueError, match=message):
        save_state(path, "test", 1, state)
    assert path.read_bytes() == b"old"


def test_an_archive_that_compression_enlarges_past_the_limit_is_not_saved(path):
    arrays = {"noise": np.random.default_rng(0).integers(256, size=1000, dtype=np.uint8)}
    with pytest.raises(ValueError, match="past the limit"):
        save_arrays(path, "test", 1, arrays, {}, limit=1200)
    assert path.read_bytes() == b"old"
    save_arrays(path, "test", 1, arrays, {}, limit=2000)
    np.testing.assert_equal(load_arrays(path, "test", 1, limit=2000)[0], arrays)
