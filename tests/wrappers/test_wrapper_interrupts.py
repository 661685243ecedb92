"""After an interrupt at any line, a wrapper saves a file that loads, and `reset` restores it."""

import sys
from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas.wrappers import CurriculumWrapper, HindsightRelabel, LevelReplay, Mutation
from gym_atlas.wrappers.curricula import SFL

ENV_ID, EPISODE_STEPS, INTERRUPT_COUNT = "Atlas-OneRoom-v0", 4, 60
SMALL_SETTINGS = {"warm_up": 4, "capacity": 8, "screen": False}


def create_vector_env(**keywords):
    return gym.make_vec(ENV_ID, 3, max_episode_steps=EPISODE_STEPS, **keywords)


FACTORIES = {
    "next step": lambda: HindsightRelabel(
        Mutation(create_vector_env(), recent_episodes=4, **SMALL_SETTINGS)
    ),
    "same step": lambda: Mutation(create_vector_env(autoreset_mode="same_step"), **SMALL_SETTINGS),
    "values": lambda: LevelReplay(create_vector_env(), score="max_mc", **SMALL_SETTINGS),
    "single": lambda: Mutation(gym.make(ENV_ID, max_episode_steps=EPISODE_STEPS), **SMALL_SETTINGS),
    "SFL": lambda: CurriculumWrapper(
        create_vector_env(), SFL(capacity=2, candidates=3, trials=2, screen=False)
    ),
    "sync": lambda: LevelReplay(create_vector_env(vectorization_mode="sync"), **SMALL_SETTINGS),
}


def play_steps(env, step_count):
    """Play with an action that ends no episode, and return how many were truncated."""
    is_vector, episode_count = hasattr(env, "num_envs"), 0
    for _ in range(step_count):
        *_, terminated, truncated, _ = env.step(np.full(3, 5) if is_vector else 5)
        episode_count += np.sum(terminated | truncated)
        if "values" in env.curriculum.needs:
            env.report_values(np.zeros(3))
        if not is_vector and (terminated or truncated):
            env.reset()
    return episode_count


def run_until_line(function, line_count):
    """Call `function`, and raise KeyboardInterrupt at the `line_count`th line of the package."""
    remaining = iter(range(line_count))

    def trace(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith("gym_atlas"):
            return None
        if event == "line" and next(remaining, None) is None:
            raise KeyboardInterrupt
        return trace

    previous_trace = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            function()
    finally:
        sys.settrace(previous_trace)


@pytest.mark.parametrize("name", FACTORIES)
def test_save_and_reset_work_after_an_interrupt(name, tmp_path):
    env, other_env, path = FACTORIES[name](), FACTORIES[name](), tmp_path / "run.npz"
    env.reset(seed=0)
    play_steps(env, 40)
    engine = getattr(env.unwrapped, "engine", None)
    source = engine and engine.source

    def play_and_reset():
        while True:
            play_steps(env, EPISODE_STEPS + 2)
            env.reset()

    for line_count in np.random.default_rng(0).integers(2500, size=INTERRUPT_COUNT):
        run_until_line(play_and_reset, line_count)
        assert (engine and engine.source) is source
        saver, loader = (env, other_env) if engine else (env.curriculum, other_env.curriculum)
        saver.save(path)
        loader.load(path)

        env.reset(seed=1 if name == "values" else None)
        scored_count = env.stats()["episodes"]
        episode_count = play_steps(env, 2 * EPISODE_STEPS + 1)
        assert env.stats()["episodes"] - scored_count == episode_count > 0
