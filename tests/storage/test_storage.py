"""Array archives, compact problem-set files and the validation of packed batches."""

import io
import json
import random
import zipfile

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas import Level, Problem, RewardMachine, load_problems, save_problems
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.problems.validation import validate_batch
from gym_atlas.storage.archives import load_arrays, save_arrays

ID = "Atlas-MultiRoom-v0"
SMALL = Problem(Level.parse("# # # #\n# > kr #\n# # # #"), RewardMachine.chain("carrying_key"))
RICH = Problem(
    Level.parse("# # # # #\n# . og . #\n# # vb # #\n# sy . . #\n# # # # #\npocket: k#"),
    RewardMachine(
        [
            (0, 2, ["front_ball", "-carrying_key"], 0.1),
            (0, 2, ["front_door"], 0.1),
            (2, 1, ["next_ball_square"], 3),
            (2, 2, [], -0.5),
        ]
    ),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "set.npz"


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    header = json.dumps({"kind": "thing", "version": 1, "meta": {}})
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in ({"header.json": header} | members).items():
            archive.writestr(name, content)


def encode_npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def test_arrays_round_trip_and_load_with_numpy(path):
    arrays = {"file": np.arange(6.0).reshape(2, 3).T, "none": np.zeros((0, 2), np.int16)}
    save_arrays(path, "thing", 3, arrays, {"seed": 2**100, "name": "é"})
    loaded, meta = load_arrays(path, "thing", 3)
    assert meta == {"seed": 2**100, "name": "é"}
    np.testing.assert_equal(loaded, arrays)
    assert loaded["none"].dtype == np.int16 and loaded["file"].flags.writeable
    with np.load(path) as numpy_archive:
        np.testing.assert_equal(numpy_archive["file"], arrays["file"])


@pytest.mark.parametrize(
    ("kind", "version", "message"),
    [("other", 3, "got a 'thing' file"), ("thing", 2, "newer"), ("thing", 4, "reads version 4$")],
)
def test_other_kind_or_version_raises(path, kind, version, message):
    save_arrays(path, "thing", 3, {}, {})
    with pytest.raises(ValueError, match=message):
        load_arrays(path, kind, version)


def test_missing_or_foreign_file_raises(path):
    with pytest.raises(ValueError, match="No such file"):
        load_arrays(path, "thing", 1)
    for write in (lambda: path.write_text("words"), lambda: np.savez(path, x=np.zeros(1))):
        write()
        with pytest.raises(ValueError, match="not a gym-atlas thing file"):
            load_arrays(path, "thing", 1)
    write_zip(path, {}, zipfile.ZIP_BZIP2)
    with pytest.raises(ValueError, match="other than deflate"):
        load_arrays(path, "thing", 1)


@pytest.mark.parametrize(
    "members",
    [
        {"x.npy": encode_npy(np.array([{}], object))},
        {"x.npy": encode_npy(np.zeros(4)) + b"more"},
        {
            "x.npy": encode_npy(np.zeros(4)).replace(
                b"(4,), }" + b" " * 14, b"(400000000000000,), }"
            )
        },
        {"header.json": "[" * 100_000},
        {"header.json": "[]"},
    ],
    ids=["pickle", "long", "short", "nested", "list"],
)
def test_malformed_zip_entry_raises(path, members):
    write_zip(path, members)
    with pytest.raises(ValueError, match="damaged"):
        load_arrays(path, "thing", 1)


def test_the_size_limit_counts_unpacked_bytes_and_keeps_the_old_file(path):
    save_arrays(path, "thing", 1, {"x": np.zeros(10_000)}, {})
    before = path.read_bytes()
    assert len(before) < 1000
    with pytest.raises(ValueError, match="past the limit"):
        load_arrays(path, "thing", 1, limit=80_010)
    with pytest.raises(ValueError, match="past the limit"):
        save_arrays(path, "thing", 1, {"x": np.ones(10_000)}, {}, limit=80_010)
    with pytest.raises(ValueError, match="allow_pickle"):
        save_arrays(path, "thing", 1, {"x": np.array([{}], object)}, {})
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_corrupt_file_raises_or_loads_the_same_problems(path):
    problems = {"small": SMALL, "rich": RICH}
    save_problems(problems, path)
    original_bytes, rng = path.read_bytes(), random.Random(0)
    for length in range(2, len(original_bytes), 13):
        path.write_bytes(original_bytes[:length])
        with pytest.raises(ValueError, match="truncated"):
            load_problems(path)
    for offset in range(len(original_bytes)):
        damaged = bytearray(original_bytes)
        damaged[offset] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            assert load_problems(path) == problems
        except ValueError as error:
            assert str(error).startswith(str(path))


def test_problems_round_trip_with_their_names(tmp_path):
    problems = {"b/é": RICH, "a": SMALL}
    save_problems(problems, tmp_path / "any.name")
    loaded = load_problems(tmp_path / "any.name")
    assert list(loaded.items()) == list(problems.items())
    assert list(loaded.values()) == [RICH, SMALL] and "a" in loaded and "c" not in loaded
    save_problems(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "any.name").read_bytes()
    save_problems(iter([SMALL, RICH]), tmp_path / "list")
    assert load_problems(tmp_path / "list") == {"0": SMALL, "1": RICH}


@pytest.mark.parametrize("sampler", ["reachable", "independent", "task"])
def test_sampled_problems_are_saved_and_played_without_unpacking(path, sampler, monkeypatch):
    envs = gym.make_vec(ID, 200, sampler=sampler, task_kind="mixed")
    envs.reset(seed=0)
    envs.reset()
    with monkeypatch.context() as patch:
        patch.delattr(ProblemBatch, "problem")
        save_problems(envs.unwrapped.engine.problems, path)
        loaded = load_problems(path)
        env = gym.make(ID, problems=loaded)
        env.reset(seed=0)
    assert loaded.values() == envs.unwrapped.problems
    assert env.unwrapped.problem in loaded.values()


@pytest.mark.parametrize(
    ("problems", "message"),
    [({}, "at least one"), ([], "at least one"), ({1: SMALL}, "string"), ([1], "a Problem")],
)
def test_invalid_sets_are_not_saved(path, problems, message):
    with pytest.raises(ValueError, match=message):
        save_problems(problems, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("names", "message"), [(["a", "a"], "twice"), (["a"], "2 names"), ("ab", "a list")]
)
def test_invalid_names_raise_on_load(path, names, message):
    arrays = ProblemBatch.pack([SMALL, RICH])._asdict()
    save_arrays(path, "problem set", 1, arrays, {"names": names})
    with pytest.raises(ValueError, match=message):
        load_problems(path)


def test_validate_batch_accepts_zero_rows_and_extra_keys():
    arrays = ProblemBatch.create_empty(0, Limits())._asdict() | {"scores": np.zeros(3)}
    assert validate_batch(arrays).grids.shape == (0, 19, 19)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("edges", None, "missing"),
        ("grids", lambda array: array.astype(np.int64), "uint8"),
        ("grids", lambda array: array[:, :, :-1], "shape"),
        ("grids", lambda array: np.zeros((2, 129, 129), np.uint8), "side"),
        ("rewards", lambda array: array[:1], "shape"),
        ("literals", lambda array: array[..., :0], "literals"),
    ],
)
def test_invalid_array_layout_raises(name, change, message):
    arrays = ProblemBatch.pack([SMALL, RICH])._asdict()
    array = arrays.pop(name)
    with pytest.raises(ValueError, match=message):
        validate_batch(arrays | {name: change(array)} if change else arrays)


def test_a_changed_cell_is_accepted_exactly_when_the_row_is_still_a_packed_problem():
    limits = Limits(6, 1024, 5, 3)
    original, rng = ProblemBatch.pack([SMALL, RICH]).resize_to(limits), random.Random(0)
    candidate_values = {
        "grids": [0, 1, 2, 3, 9, 14, 33, 49, 63, 64, 255],
        "headers": [0, 1, 2, 3, 4, 5, 6, 7, 9, 33, 255],
        "edges": [-32768, -2, -1, 0, 1, 2, 1024],
        "literals": [-32768, -891, -890, 0, 5, 890, 891],
        "rewards": [np.nan, np.inf, 1e31, 2.0],
    }
    error_messages = []
    for _ in range(1500):
        batch, name = original.take(np.arange(2)), rng.choice(list(candidate_values))
        cells = getattr(batch, name)[1:]
        cells = (cells.view(np.uint8) if name == "headers" else cells).reshape(-1)
        cells[rng.randrange(len(cells))] = rng.choice(candidate_values[name])
        try:
            repacked = ProblemBatch.pack(batch.problem(1)).resize_to(limits)
            is_valid = all((a[0] == b[1]).all() for a, b in zip(repacked[:4], batch, strict=False))
            is_valid &= bool((abs(batch.rewards) <= 1e30).all())
        except ValueError:
            is_valid = False
        try:
            validate_batch(batch._asdict())
        except ValueError as error:
            assert not is_valid and "row 1" in str(error)
            error_messages.append(str(error))
        else:
            assert is_valid
    assert len(set(error_messages)) >= 17
