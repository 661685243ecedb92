"""A saved curriculum loads only with the settings that wrote it, unless it is transferred."""

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas import load_problems, solve
from gym_atlas.storage.states import save_state
from gym_atlas.wrappers import CurriculumWrapper, Episodes, LevelReplay, Mutation
from gym_atlas.wrappers.curricula import PLR
from gym_atlas.wrappers.distributed.sharing import SharedCurriculum
from gym_atlas.wrappers.spaces import AtlasSpace, ContextSpace, SeedSpace
from gym_atlas.wrappers.spaces.saved import SETTINGS_KEY

ENV_ID = "Atlas-MultiRoom-v0"


def train_curriculum(curriculum, batch_count=2):
    curriculum.seed(0)
    for _ in range(batch_count):
        draws, ones = curriculum.sample(16), np.ones(16)
        curriculum.update(Episodes(draws, ones, np.full(16, 400), ones))
    return curriculum


def create_curriculum(wrapper=LevelReplay, settings=None, **keywords):
    return wrapper(gym.make(ENV_ID, **keywords), **settings or {}).curriculum


def save_without_settings(curriculum, path):
    state = curriculum.state()
    del state[SETTINGS_KEY]
    save_state(path, "curriculum", 1, state)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory, curriculum = tmp_path_factory.mktemp("files"), train_curriculum(create_curriculum())
    curriculum.save(directory / "with_settings")
    save_without_settings(curriculum, directory / "without_settings")
    return {path.name: path for path in directory.iterdir()}


@pytest.mark.parametrize("file", ["with_settings", "without_settings"])
@pytest.mark.parametrize(
    "keywords",
    [
        {"rooms": 1},
        {"objects": 1},
        {"task_length": 1},
        {"problems": "challenge/choice"},
        {"max_episode_steps": 10},
    ],
    ids=str,
)
def test_load_names_the_differing_setting_and_changes_nothing(paths, file, keywords):
    curriculum = create_curriculum(**keywords)
    rng_state = curriculum.rng.bit_generator.state
    with pytest.raises(ValueError, match=f"{next(iter(keywords))} is.*transfer=True"):
        curriculum.load(paths[file])
    assert (curriculum.stats()["size"], curriculum.rng.bit_generator.state) == (0, rng_state)


@pytest.mark.parametrize("file", ["with_settings", "without_settings"])
def test_transfer_keeps_only_problems_within_the_step_limit(paths, file):
    source, target = create_curriculum(), create_curriculum(max_episode_steps=20)
    source.load(paths[file])
    target.load(paths[file], transfer=True)
    assert set() < set(target.problems()) < set(source.problems())
    assert {solve(problem, max_steps=20).status for problem in target.problems()} == {"solved"}


def test_wrapper_load_names_the_differing_setting(tmp_path):
    saved, other = (
        LevelReplay(gym.make_vec(ENV_ID, 2, reward=reward)) for reward in ("final", "edge")
    )
    saved.reset(seed=0)
    saved.save(tmp_path / "run")
    with pytest.raises(ValueError, match="reward"):
        other.load(tmp_path / "run")


@pytest.mark.parametrize(
    ("settings", "keywords"),
    [
        ({}, {"rooms": 1, "objects": 2, "task_length": 2}),
        ({}, {"sampler": "task", "objects": 2, "task_kind": "mixed"}),
        ({"from_scratch": True}, {"rooms": 4, "task_length": 3, "task_kind": "dag"}),
        ({}, {"problems": list(load_problems("challenge/choice").values())[:3]}),
    ],
)
def test_file_without_settings_loads_into_its_environment(settings, keywords, tmp_path):
    settings = settings | {"warm_up": 8, "replay": 0.2, "screen": False}
    saved, loaded = (create_curriculum(Mutation, settings, **keywords) for _ in range(2))
    save_without_settings(train_curriculum(saved, 6), tmp_path / "file")
    loaded.load(tmp_path / "file")
    assert loaded.stats() == saved.stats() and saved.stats()["generation"] > 0


@pytest.mark.parametrize(
    ("env_id", "keywords", "seed_count", "setting"),
    [
        ("FrozenLake-v1", {}, 100, "seeds"),
        ("FrozenLake-v1", {"is_slippery": False}, 50, "is_slippery"),
        ("CartPole-v1", {}, 50, "environment id"),
    ],
)
def test_saved_seeds_load_only_into_the_same_environment_and_space(
    env_id, keywords, seed_count, setting, tmp_path
):
    saved = LevelReplay(gym.make("FrozenLake-v1"), space=SeedSpace(50)).curriculum
    train_curriculum(saved).save(tmp_path / "file")
    envs = gym.make_vec("FrozenLake-v1", 2, "sync")
    LevelReplay(envs, space=SeedSpace(range(50))).curriculum.load(tmp_path / "file")
    other = LevelReplay(gym.make(env_id, **keywords), space=SeedSpace(seed_count))
    with pytest.raises(ValueError, match=setting):
        other.curriculum.load(tmp_path / "file")


@pytest.mark.parametrize(
    ("source", "target", "setting"),
    [(SeedSpace(50), SeedSpace(26), "seeds"), (ContextSpace(0, 50), ContextSpace(0, 25), "high")],
)
def test_transfer_drops_problems_outside_the_space(source, target, setting, tmp_path):
    (saved := train_curriculum(PLR(source))).save(tmp_path / "file")
    with SharedCurriculum(PLR(target)) as shared:
        with pytest.raises(ValueError, match=setting):
            shared.load(tmp_path / "file")
        shared.load(tmp_path / "file", transfer=True)
        expected = sorted(value for value in np.ravel(saved.problems()) if value <= 25)
        assert sorted(np.ravel(shared.problems())) == expected != []


def test_load_before_wrapping_is_checked_at_wrapping(tmp_path):
    keywords = {"rooms": 1, "max_episode_steps": 30}
    saved = CurriculumWrapper(gym.make(ENV_ID, **keywords), PLR(AtlasSpace())).curriculum
    train_curriculum(saved).save(tmp_path / "file")
    (loaded := PLR(AtlasSpace())).load(tmp_path / "file")
    with pytest.raises(ValueError, match="rooms is"):
        CurriculumWrapper(gym.make(ENV_ID), loaded)
    CurriculumWrapper(gym.make(ENV_ID, **keywords), loaded)
    np.testing.assert_array_equal(loaded.sample(8).ids, saved.sample(8).ids)
    assert loaded.problems() == saved.problems()


def test_detected_step_limit_is_restored(tmp_path):
    saved, loaded = create_curriculum(), create_curriculum()
    saved.set_step_limit(20)
    train_curriculum(saved).save(tmp_path / "file")
    loaded.load(tmp_path / "file")
    assert loaded.space.planner.max_steps == 20 and loaded.problems() == saved.problems()


def test_earlier_file_is_planned_again_for_a_detected_step_limit(paths):
    (curriculum := create_curriculum()).set_step_limit(20)
    curriculum.load(paths["with_settings"])
    assert 0 < curriculum.buffer.entries.tickets["plan_length"].max() <= 20


def test_save_of_an_inconsistent_state_keeps_the_old_file(tmp_path):
    (curriculum := train_curriculum(PLR(SeedSpace()))).save(tmp_path / "file")
    content = (tmp_path / "file").read_bytes()
    curriculum.buffer.entries.tickets["id"][0] = curriculum.buffer.entries.ids[1]
    with pytest.raises(ValueError, match="was not saved"):
        curriculum.save(tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == content
