"""Files from a release load without loss, and invalid files raise. See `fixture_writer.py`."""

import ast
import json
import shutil
import zipfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import FETCH
from fixture_writer import (
    ATTACHED_CURRICULA,
    BATCH_SIZE,
    CONFIG,
    CURRICULA,
    FIXTURES,
    FORMATS_DIRECTORY,
    LEVEL,
    METRICS_PATH,
    PROBLEMS,
    RUNS,
    SETTINGS_DIRECTORY,
    TASK,
    advance_env,
    encode_views,
    report_episodes,
)

from gym_atlas import Level, RewardMachine, load_problems, solve
from gym_atlas.baselines.checkpoints import AGENT_FORMAT, CHECKPOINT_FORMAT, load_agent, save_agent
from gym_atlas.baselines.config_files import load_config
from gym_atlas.baselines.training.loop import resume
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.cave import sets as caves
from gym_atlas.storage.archives import load_arrays, save_arrays
from gym_atlas.storage.states import open_state, save_state
from gym_atlas.wrappers import ContextRecord, Recorder, curricula

ROOT = Path(__file__).parents[2]
EXPECTED_METRICS = json.loads(METRICS_PATH.read_text())


def read_format(path):
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read("header.json"))
    return header["kind"], header["version"]


def read_arrays(path):
    return load_arrays(path, *read_format(path))[0]


def assert_arrays_preserved(fixture, resaved_path):
    old, new = read_arrays(fixture), read_arrays(resaved_path)
    for name, array in old.items():
        np.testing.assert_array_equal(new[name], array, err_msg=name, strict=True)


def assert_stats_match(stats, expected):
    assert {name: stats[name] for name in expected} == pytest.approx(expected)


def iterate_written_formats():
    """Yield the kind and the version at each call in the source that writes an archive."""
    for directory in ("gym_atlas", "wrappers", "baselines"):
        for path in (ROOT / directory).rglob("*.py"):
            text = path.read_text("utf-8")
            if path.name == "states.py" or not ("save_state(" in text or "save_arrays(" in text):
                continue
            module_path = path.relative_to(ROOT / directory).with_suffix("").parts
            package = "gym_atlas" if directory == "gym_atlas" else f"gym_atlas.{directory}"
            namespace = vars(import_module(".".join([package, *module_path])))
            for call in ast.walk(ast.parse(text)):
                if getattr(getattr(call, "func", None), "id", "") in ("save_state", "save_arrays"):
                    kind, version = call.args[1:3]
                    is_pair = isinstance(kind, ast.Starred)
                    yield eval(
                        ast.unparse(kind.value if is_pair else ast.Tuple([kind, version])),
                        namespace,
                    )


def test_every_written_format_has_a_fixture_and_an_invalid_file_test():
    assert set(iterate_written_formats()) == set(map(read_format, FIXTURES.rglob("*.npz")))
    assert set(iterate_written_formats()) == {
        read_format(FORMATS_DIRECTORY / name) for name in LOADERS
    }


def test_every_curriculum_has_a_fixture():
    public = [Recorder, *(getattr(curricula, name) for name in curricula.__all__)]
    classes = {
        public_class
        for public_class in public
        if hasattr(public_class, "restore") and public_class.method
    }
    assert {type(create()) for create in CURRICULA.values()} == classes


@pytest.mark.parametrize("name", CURRICULA)
def test_curriculum_loads_without_loss_and_resumes(name, tmp_path):
    curriculum, fixture = CURRICULA[name](), FORMATS_DIRECTORY / "curricula" / f"{name}.npz"
    curriculum.load(fixture)
    assert_stats_match(curriculum.stats(), EXPECTED_METRICS[name])
    curriculum.save(tmp_path / "again")
    assert_arrays_preserved(fixture, tmp_path / "again")
    for _ in range(2):
        report_episodes(curriculum)
    assert curriculum.stats()["episodes"] == 7 * BATCH_SIZE


@pytest.mark.parametrize(
    ("name", "other_keywords"), [("pool", {"reward": "edge"}), ("seeds", {"is_slippery": False})]
)
def test_saved_settings_match_only_their_environment(name, other_keywords, tmp_path):
    create, fixture = ATTACHED_CURRICULA[name], SETTINGS_DIRECTORY / f"{name}.npz"
    (curriculum := create()).load(fixture)
    curriculum.save(tmp_path / "again")
    assert_arrays_preserved(fixture, tmp_path / "again")
    with pytest.raises(ValueError, match=next(iter(other_keywords))):
        create(**other_keywords).load(fixture)


@pytest.mark.parametrize("name", RUNS)
def test_run_loads_without_loss_and_resumes(name, tmp_path):
    env, fixture = RUNS[name](), FORMATS_DIRECTORY / f"{name}.npz"
    env.load(fixture)
    assert_stats_match(env.stats(), EXPECTED_METRICS[name]["stats"])
    env.save(tmp_path / "again")
    assert_arrays_preserved(fixture, tmp_path / "again")
    assert encode_views(advance_env(env, 1)) == EXPECTED_METRICS[name]["views"]
    advance_env(env, 12)
    env.report_values(np.zeros((7 + 1 + 12, 2)))
    assert env.stats()["episodes"] > EXPECTED_METRICS[name]["stats"]["episodes"]


def test_level_task_and_problem_set_load_without_loss():
    assert Level.load(FORMATS_DIRECTORY / "level.yaml") == LEVEL
    assert RewardMachine.load(FORMATS_DIRECTORY / "task.yaml") == TASK
    problems = load_problems(FORMATS_DIRECTORY / "problem-set.npz")
    assert list(problems.items()) == list(PROBLEMS.items())
    assert solve(problems["fetch"]).status == "solved"


def test_list_and_config_load_without_loss():
    assert load_problems(FORMATS_DIRECTORY / "list.yaml") == {
        "fetch": FETCH,
        "rich": PROBLEMS["rich/é"],
    }
    assert load_config(FORMATS_DIRECTORY / "config.json") == CONFIG


def test_setting_of_a_later_release_raises_with_its_name(tmp_path):
    with open_state(FORMATS_DIRECTORY / "run" / "agent.npz", *AGENT_FORMAT) as state:
        state["config"] = json.dumps(json.loads(str(state["config"])) | {"dropout": 0.1})
    save_state(tmp_path / "agent.npz", *AGENT_FORMAT, state)
    assert_load_raises(load_agent, tmp_path / "agent.npz", "'dropout' is unknown, so try a newer")


def test_cached_caves_equal_newly_built_caves(tmp_path, monkeypatch):
    """If this fails because the caves have changed, increment `caves.VERSION`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "gym-atlas").mkdir()
    shutil.copy(FORMATS_DIRECTORY / f"cave-edge-v{caves.VERSION}.npz", tmp_path / "gym-atlas")
    assert load_problems("cave/edge") == caves.build_cave_set("edge", 2)


def test_context_record_loads_without_loss(tmp_path):
    record = ContextRecord.load(FORMATS_DIRECTORY)
    assert (record.label, record.box.names) == ("PLR, é", ("gap", "wind"))
    assert record.training["steps"].tolist() == [*range(9, 361, 36)]
    last = record.last_evaluation
    assert (last["context"].tolist(), last["success"].tolist()) == ([[1, 0.5], [3, -1]], [0, 1])
    record.save(tmp_path)
    assert_arrays_preserved(FORMATS_DIRECTORY / "contexts.npz", tmp_path / "contexts.npz")


def test_vae_loads_without_loss_and_generates_levels(tmp_path):
    vae = curricula.LevelVAE.load(FORMATS_DIRECTORY / "level-vae.npz")
    assert vae.levels == tuple(problem.level for problem in PROBLEMS.values())
    vae.save(tmp_path / "again")
    assert_arrays_preserved(FORMATS_DIRECTORY / "level-vae.npz", tmp_path / "again")
    sizes = {level.grid.shape for level in vae.between(*vae.levels)}
    assert sizes and sizes <= {level.grid.shape for level in vae.levels}


def test_agent_and_checkpoint_load_without_loss_and_resume(tmp_path, float32):
    agent = load_agent(FORMATS_DIRECTORY / "run")
    save_agent(agent, tmp_path / "agent")
    assert_arrays_preserved(FORMATS_DIRECTORY / "run/agent.npz", tmp_path / "agent")
    with open_state(FORMATS_DIRECTORY / "run/checkpoint.npz", *CHECKPOINT_FORMAT) as state:
        trainer = Trainer.restored(state)
    torch.testing.assert_close(trainer.agent.state_dict(), agent.state_dict(), atol=0, rtol=0)
    save_state(
        tmp_path / "checkpoint", *CHECKPOINT_FORMAT, trainer.state() | {"config": state["config"]}
    )
    assert_arrays_preserved(FORMATS_DIRECTORY / "run/checkpoint.npz", tmp_path / "checkpoint")
    row = trainer.run_iteration()
    assert row["steps"] == 64 and np.isfinite(row["value_loss"])


LOADERS = {
    "problem-set.npz": load_problems,
    "contexts.npz": lambda path: ContextRecord.load(path.parent),
    "level-vae.npz": curricula.LevelVAE.load,
    "run/agent.npz": lambda path: load_agent(path.parent),
    "run/checkpoint.npz": lambda path: resume(path.parent),
    "curricula/PLR.npz": None,
    "curriculum-run.npz": None,
    "team-run.npz": None,
}


def write_invalid_files(fixture, path):
    """Write each invalid variant of `fixture` to `path`, and yield the expected error pattern."""
    content, (kind, version), arrays = (
        fixture.read_bytes(),
        read_format(fixture),
        read_arrays(fixture),
    )
    for length in (2, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        yield "truncated or damaged"
    path.write_bytes(b"")
    yield f"not a gym-atlas {kind} file|empty"
    other = FORMATS_DIRECTORY / ("contexts.npz" if kind == "problem set" else "problem-set.npz")
    shutil.copy(other, path)
    yield f"expected a '{kind}' file, got a '{read_format(other)[0]}' file"
    save_arrays(path, kind, version + 1, arrays, {})
    yield f"version {version + 1} is unknown.*try a newer gym-atlas"


def assert_load_raises(load, path, message):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message) as error:
        load(path)
    assert str(error.value).startswith(str(path))
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def assert_invalid_files_change_nothing(owner, fixture, directory):
    """`owner` differs from the fixture's state, so a partial load would be detected."""
    (path := directory / "bad" / fixture.name).parent.mkdir()
    owner.save(directory / "before")
    for message in write_invalid_files(fixture, path):
        assert_load_raises(owner.load, path, message)
    arrays = read_arrays(fixture)
    last = list(arrays)[-1]  # all the others are in order
    save_arrays(
        path,
        *read_format(fixture),
        {key: array for key, array in arrays.items() if key != last},
        {},
    )
    assert_load_raises(owner.load, path, "has no")
    owner.save(directory / "after")
    assert_arrays_preserved(directory / "before", directory / "after")


@pytest.mark.parametrize("name", [name for name, load in LOADERS.items() if load])
def test_invalid_file_raises(name, tmp_path):
    path = tmp_path / Path(name).name
    for message in write_invalid_files(FORMATS_DIRECTORY / name, path):
        assert_load_raises(LOADERS[name], path, message)


@pytest.mark.parametrize("name", CURRICULA)
def test_invalid_file_leaves_a_curriculum_unchanged(name, tmp_path):
    report_episodes(curriculum := CURRICULA[name]())
    assert_invalid_files_change_nothing(
        curriculum, FORMATS_DIRECTORY / "curricula" / f"{name}.npz", tmp_path
    )


@pytest.mark.parametrize("name", RUNS)
def test_invalid_file_leaves_a_run_unchanged(name, tmp_path):
    (env := RUNS[name]()).reset(seed=1)
    advance_env(env, 10)
    assert_invalid_files_change_nothing(env, FORMATS_DIRECTORY / f"{name}.npz", tmp_path)


@pytest.mark.parametrize("name", ["level.yaml", "task.yaml"])
def test_invalid_level_or_task_file_raises(name, tmp_path):
    load, other = {
        "level.yaml": (Level.load, "task.yaml"),
        "task.yaml": (RewardMachine.load, "level.yaml"),
    }[name]
    path, content = tmp_path / name, (FORMATS_DIRECTORY / name).read_text()
    for text, message in [
        ("", "empty|expected"),
        (content[:30], "missing|has no"),
        ((FORMATS_DIRECTORY / other).read_text(), "unknown"),
        (f"version: 2\n{content}", "try a newer gym-atlas"),
    ]:
        path.write_text(text)
        assert_load_raises(load, path, message)
