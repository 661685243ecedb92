"""Tests that edit weights, method overrides and settings either take effect or raise."""

import copy
from multiprocessing.connection import Connection
from threading import current_thread, main_thread

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from gym_atlas.wrappers import CurriculumWrapper, Episodes, LevelReplay, Mutation
from gym_atlas.wrappers.curricula import PLR, TargetSampling
from gym_atlas.wrappers.curricula.level_replay.settings import merge_preset
from gym_atlas.wrappers.distributed.sharing import SharedCurriculum
from gym_atlas.wrappers.spaces import AtlasSpace, ContextSpace, EditSettings, SeedSpace
from gym_atlas.wrappers.spaces.atlas import EDITS

ONE_ROOM = "Atlas-OneRoom-v0"


def draw_edit_names(names):
    space, rng = AtlasSpace(rooms=2), np.random.default_rng(0)
    history = space.edit_problems(space.sample(2000, rng), EditSettings(names), rng)[1]
    return [EDITS[number - 1] for number in history[:, 0] if number]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"replace_door": 1.0, "move_agent": 0.0}, 1),
        ({"replace_door": 1, "move_agent": 4}, 0.2),
        ({"replace_door": 1, "move_agent": 1, "move_goal": 50}, 0.5),  # there is no goal
        (["replace_door", "move_agent", "replace_door", "replace_door"], 0.75),
        ({"replace_door", "move_agent"}, 0.5),
    ],
)
def test_edits_are_drawn_in_proportion_to_their_weights(names, expected):
    drawn_names = draw_edit_names(names)
    assert drawn_names.count("replace_door") / len(drawn_names) == pytest.approx(expected, abs=0.04)


def test_hindsight_edits_are_drawn_in_proportion_to_their_weights():
    space, rng = AtlasSpace(rooms=1, task_length=4), np.random.default_rng(0)
    rollouts = space.sample(2000, rng), rng.integers(6, size=(2000, 200)), np.full(2000, 200)
    edit_numbers = space.relabel_rollouts(
        *rollouts, {"preceding": 9, "succeeding": 1, "achieved": 0}, rng
    )[1]
    drawn_names = [EDITS[number - 1] for number in edit_numbers if number]
    assert set(drawn_names) == {"preceding", "succeeding"}
    assert drawn_names.count("preceding") / len(drawn_names) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("weight", [-1, 0, np.nan, np.inf, "1", None])
def test_invalid_weight_raises(weight):
    with pytest.raises(ValueError, match="weight"):
        PLR(AtlasSpace(), mutation=0.5, edits={"add_wall": weight})


class RotatingSpace(AtlasSpace):
    def mutate(self, problems, rng):
        problems["headers"]["direction"] = (problems["headers"]["direction"] + 1) % 4
        return problems


class NorthSpace(AtlasSpace):
    direction = 3

    def sample(self, n, rng):
        problems = super().sample(n, rng)
        problems["headers"]["direction"] = self.direction
        return problems


def test_overridden_mutate_makes_the_children():
    settings = {"warm_up": 1, "replay": 0, "mutation": 1, "edits_per_child": 1, "screen": False}
    envs = Mutation(gym.make_vec(ONE_ROOM, 8), space=RotatingSpace(), seed=0, **settings)
    curriculum = envs.curriculum
    parent = curriculum.sample(1)
    curriculum.update(Episodes(parent, [1], [5], [1]))
    child = curriculum.sample(1)
    curriculum.update(Episodes(child, [1], [5], [1]))
    np.testing.assert_array_equal(child.problems, RotatingSpace().mutate(parent.problems, None))
    assert curriculum.stats()["edits/mutate"] == 1


def test_overridden_mutate_can_call_the_built_in_edits():
    class DelegatingSpace(AtlasSpace):
        def mutate(self, problems, rng):
            return self.edit_problems(super().mutate(problems, rng), EditSettings(), rng)[0]

    space, rng = DelegatingSpace(), np.random.default_rng(0)
    parents = space.sample(8, rng)
    assert (space.edit_problems(parents, EditSettings(), rng)[0] != parents).any()


@pytest.mark.parametrize("keywords", [{}, {"problems": "challenge/choice"}])
def test_overridden_sample_is_called_and_validated(keywords):
    space = NorthSpace()
    envs = LevelReplay(gym.make_vec(ONE_ROOM, 8, **keywords), space=space, screen=False)
    envs.reset(seed=0)
    assert {problem.level.direction for problem in envs.unwrapped.problems} == {3}
    space.direction = 200
    with pytest.raises(ValueError, match=r"NorthSpace\.sample.*unknown direction"):
        envs.reset(seed=0)


def test_override_that_would_be_bypassed_raises():
    class OptionsSpace(AtlasSpace):
        def reset_arguments(self, problem):
            return {"seed": 0}

    class MismatchedSpace(AtlasSpace):
        def simplest(self):
            return AtlasSpace(max_size=25)

    for space, settings, message in [
        (RotatingSpace(), {"edits": ["add_wall"]}, "mutate replaces"),
        (NorthSpace(), {"from_scratch": True}, "needs a simplest method"),
        (MismatchedSpace(), {"from_scratch": True}, "same limits"),
        (OptionsSpace(), {}, "reset_arguments would never be called"),
    ]:
        with pytest.raises(ValueError, match=message):
            Mutation(gym.make(ONE_ROOM), space=space, **settings)


@pytest.mark.parametrize(
    ("settings", "requirement"),
    [
        ({"edits": ["add_wall"]}, {"mutation": 0.5}),
        ({"edits_per_child": 2}, {"hindsight": 0.5, "edit_relabeled": True}),
        ({"solved_parents": False}, {"mutation": 0.5}),
        ({"hindsight_edits": {"achieved": 1}}, {"hindsight": 0.5}),
        ({"recent_episodes": 4}, {"hindsight": 0.5}),
        ({"planner_work": 10, "screen": False}, {"screen": True}),
    ],
)
def test_setting_without_effect_raises(settings, requirement):
    space = AtlasSpace()
    with pytest.raises(ValueError, match=f"{next(iter(settings))} has no effect"):
        PLR(space, **settings).sample(1)
    assert PLR(space, **settings | requirement).sample(1).size == 1


def test_preset_drops_only_its_own_unused_settings():
    preset = {"hindsight": 0.5, "edit_relabeled": True, "capacity": 5}
    changes = {"hindsight": 0, "recent_episodes": 4}
    assert merge_preset(preset, changes) == {"capacity": 5} | changes


class ScaledReward(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 2


@pytest.mark.parametrize("create_env", [PendulumEnv, lambda: gym.make("Pendulum-v1")])
def test_async_vector_that_ignores_contexts_behind_a_wrapper_raises(create_env):
    envs = gym.vector.AsyncVectorEnv([lambda: ScaledReward(create_env())], context="fork")
    with pytest.raises(ValueError, match="would ignore its contexts"):
        CurriculumWrapper(envs, TargetSampling(ContextSpace(2, 12)))
    envs.close()


def test_interrupted_request_leaves_no_stale_reply(monkeypatch):
    receive_bytes = Connection.recv_bytes

    def interrupt_main_thread(connection, *arguments):
        if current_thread() is main_thread():
            raise KeyboardInterrupt
        return receive_bytes(connection, *arguments)

    with SharedCurriculum(PLR(SeedSpace())) as owner:
        proxy = copy.copy(owner)
        proxy.stats()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Connection, "recv_bytes", interrupt_main_thread)
            proxy.sample(3)
        assert proxy.sample(5).size == 5
