"""Converted levels and instructions behave as they do in MiniGrid and BabyAI."""

import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import find_highest_version
from minigrid.envs.babyai.core.verifier import (
    BeforeInstr,
    GoToInstr,
    ObjDesc,
    OpenInstr,
    PickupInstr,
    PutNextInstr,
)
from minigrid.utils.baby_ai_bot import BabyAIBot

from gym_atlas import Level, Problem, RewardMachine, load_problems
from gym_atlas.conversion import from_babyai
from gym_atlas.planner import Planner
from gym_atlas.problems.batch import ProblemBatch

ID = "Atlas-MultiRoom-v0"
LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE = range(6)


def create_minigrid_env(name, seed=0):
    env = gym.make(f"{name}-v{find_highest_version(None, name)}")
    env.reset(seed=seed)
    return env


def create_atlas_env(problem):
    env = gym.make(ID, problems=[problem], max_episode_steps=10_000)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize("name", ["hands_full", "blocked_keys", "both_sides"])
def test_level_has_the_same_dynamics_in_minigrid(name):
    level = load_problems("challenge/unblocking")[f"unblocking/{name}"].level
    atlas_env, minigrid_env = (
        create_atlas_env(Problem(level, RewardMachine([]))),
        level.to_minigrid(),
    )
    for action in random.Random(0).choices(range(6), k=200):
        assert Level.from_minigrid(minigrid_env) == atlas_env.unwrapped.level
        image, minigrid_image = (
            atlas_env.step(action)[0]["image"],
            minigrid_env.step(action)[0]["image"],
        )
        assert (image == minigrid_image)[image[..., 0] != 0].all()
    assert minigrid_env.reset()[0] in minigrid_env.observation_space
    assert Level.from_minigrid(minigrid_env) == level


@pytest.mark.parametrize("name", ["MiniGrid-KeyCorridorS3R3", "BabyAI-PutNextS5N2Carrying"])
def test_minigrid_env_round_trips(name):
    env = create_minigrid_env(name).unwrapped
    assert Level.from_minigrid(env).to_minigrid().hash() == env.hash()


def test_a_substitute_may_be_spelt_as_in_minigrid():
    env = create_minigrid_env("MiniGrid-Empty-5x5")
    level = Level.from_minigrid(env, substitutes={"goal": "Gray box"})
    assert level == Level.from_minigrid(env, substitutes={"goal": "grey square"})


def test_substitutes_apply_and_a_missing_border_is_added():
    env = create_minigrid_env("MiniGrid-MultiRoom-N2-S4").unwrapped
    assert "$$" in str(Level.from_minigrid(env))
    level = Level.from_minigrid(env, substitutes={"goal": "green ball"})
    assert level.position == tuple(np.add(env.agent_pos, 1))
    assert level.to_minigrid().grid.get(*np.add(env.goal_pos, 1)).encode() == (6, 1, 0)


@pytest.mark.parametrize(
    ("create_env", "substitutes", "message"),
    [
        (lambda: gym.make(ID), {}, "expected a MiniGrid"),
        (lambda: gym.make("MiniGrid-Empty-5x5-v0"), {}, "reset"),
        (
            lambda: create_minigrid_env("MiniGrid-Empty-5x5"),
            {"goal": "green bal"},
            "mean 'green ball'",
        ),
        (lambda: create_minigrid_env("MiniGrid-Empty-5x5"), {"ball": "wall"}, "got 'ball'"),
        (lambda: create_minigrid_env("MiniGrid-Empty-5x5"), ["goal"], r"got \['goal'\]"),
        (lambda: create_minigrid_env("BabyAI-KeyInBox"), {}, "box with a key"),
    ],
)
def test_from_minigrid_raises_on_unsupported_input(create_env, substitutes, message):
    with pytest.raises(ValueError, match=message):
        Level.from_minigrid(create_env(), substitutes=substitutes)


def test_from_babyai_raises_on_unsupported_input():
    with pytest.raises(ValueError, match="expected a BabyAI"):
        from_babyai(create_minigrid_env("MiniGrid-Unlock"))
    with pytest.raises(ValueError, match="strict mode"):
        from_babyai(create_minigrid_env("BabyAI-OpenDoorDebug"))
    env = create_minigrid_env("BabyAI-GoToObj")
    env.step(0)
    with pytest.raises(ValueError, match="straight after reset"):
        from_babyai(env)


def create_babyai_env(rows, instruction):
    """Put a level, given without its border, and an instruction into a BabyAI environment."""
    rows = [f"# {row} #" for row in rows] + ["# " * 6] * (5 - len(rows))
    level, env = (
        Level.parse("\n".join(["# " * 6, *rows])),
        create_minigrid_env("BabyAI-GoToObjS6").unwrapped,
    )
    env.grid, env.instrs = level.to_minigrid().grid, instruction
    env.agent_pos, env.agent_dir = level.position, level.direction
    instruction.reset_verifier(env)
    return env


def run_in_both_envs(env, actions):
    """Return whether `actions` succeed in BabyAI, and whether they succeed in gym-atlas."""
    atlas_env = create_atlas_env(from_babyai(env))
    babyai_success = any(env.step(action)[1] > 0 for action in actions)
    return babyai_success, any(atlas_env.step(action)[4]["is_success"] for action in actions)


BALL, RED_BALL, KEY, DOOR = ObjDesc("ball"), ObjDesc("ball", "red"), ObjDesc("key"), ObjDesc("door")
DIFFERENCES = {  # as docs/minigrid.md lists them
    "a stale place": (
        ["> or . ."],
        BeforeInstr(PickupInstr(BALL), GoToInstr(RED_BALL)),
        [PICK_UP],
        (True, False),
    ),
    "one action for two stages": (
        ["> or . ."],
        BeforeInstr(PickupInstr(BALL), PickupInstr(RED_BALL)),
        [PICK_UP],
        (True, False),
    ),
    "another pair in view": (
        ["> or ob kb", ". . . ."],
        PutNextInstr(BALL, KEY),
        [PICK_UP, DROP],
        (False, True),
    ),
    "a turn between doors": (["> -r . .", "+r . . ."], OpenInstr(DOOR), [RIGHT], (False, True)),
    "the door underfoot": (
        ["or <r . ."],
        PutNextInstr(BALL, DOOR),
        [PICK_UP, DROP],
        (True, False),
    ),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_documented_differences(name):
    rows, instruction, actions, expected = DIFFERENCES[name]
    assert run_in_both_envs(create_babyai_env(rows, instruction), actions) == expected


@pytest.mark.parametrize(("actions", "expected_success"), [([DROP], False), ([TOGGLE, DROP], True)])
def test_a_drop_on_the_first_step_counts_in_neither(actions, expected_success):
    env = create_babyai_env(["> or kb ."], PutNextInstr(BALL, KEY))
    env.carrying = env.grid.get(2, 1)
    env.grid.set(2, 1, None)
    assert run_in_both_envs(env, actions) == (expected_success, expected_success)


def test_location_converts_only_if_type_and_colour_identify_the_object():
    def convert_row(row):
        return from_babyai(create_babyai_env([row], GoToInstr(ObjDesc("ball", loc="front")))).task

    assert convert_row("or > . ob") == RewardMachine.chain("front_ball_blue")
    with pytest.raises(ValueError, match="only its location distinguishes one blue ball"):
        convert_row("ob > . ob")


def list_convertible_envs(name, seeds):
    converted = []
    for seed in seeds:
        env = create_minigrid_env(f"BabyAI-{name}", seed)
        try:
            converted.append((env, from_babyai(env)))
        except ValueError as error:
            assert "only its location" in str(error)
    assert len(converted) > len(seeds) / 2
    return converted


@pytest.mark.parametrize(
    "name", ["GoToSeqS5R2", "PickupLoc", "OpenDoorsOrderN4", "PutNextLocal", "MiniBossLevel"]
)
def test_reward_machine_accepts_on_the_step_that_the_babyai_bot_succeeds(name):
    for env, problem in list_convertible_envs(name, range(20)):
        bot, atlas_env, is_done = BabyAIBot(env), create_atlas_env(problem), False
        while not is_done:
            action = bot.replan()
            _, reward, is_done, _, _ = env.step(action)
            # The bot waits with MiniGrid's seventh action, which gym-atlas lacks. It then faces no
            # floor, so a drop has no effect either.
            is_success = atlas_env.step(4 if action == 6 else action)[4]["is_success"]
            assert is_success == (reward > 0), env.unwrapped.mission


@pytest.mark.parametrize("name", ["PickupLoc", "OpenRedDoor", "PutNextS4N1", "GoToSeqS5R2"])
def test_success_matches_babyai_on_random_actions(name):
    rng, successes = random.Random(0), 0
    for env, problem in list_convertible_envs(name, range(10)):
        atlas_env, minigrid_env = create_atlas_env(problem), env.unwrapped
        minigrid_env.max_steps = 10_000
        for action in rng.choices(range(6), [1, 1, 3, 2, 2, 1], k=600):
            front = minigrid_env.grid.get(*minigrid_env.front_pos)
            if action == TOGGLE and front and front.type == "box":
                continue
            is_success = env.step(action)[1] > 0
            assert atlas_env.step(action)[4]["is_success"] == is_success, minigrid_env.mission
            if is_success:
                successes += 1
                break
    assert successes


@pytest.mark.parametrize("name", ["GoToLocal", "UnlockPickup", "SynthSeq"])
def test_planner_actions_succeed_in_babyai(name):
    for env, problem in list_convertible_envs(name, range(12)):
        batch = ProblemBatch.pack(problem)
        actions = Planner(batch.measure_limits()).solve(batch).actions[0]
        assert any(env.step(action)[1] > 0 for action in actions), env.unwrapped.mission
