"""Shared by the RL library tests: short episodes, a reference replay and a spy curriculum."""

import re
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np

from gym_atlas.wrappers import CurriculumWrapper
from gym_atlas.wrappers.curricula import DomainRandomisation

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "libraries"
NUM_ENVS, NUM_STEPS, SEED = 8, 60, 3
# With random actions, some of these episodes succeed and others are truncated.
ENV_ID, SHORT_EPISODE_KWARGS = "Atlas-OneRoom-v0", {"task_length": 1, "max_episode_steps": 5}


class SpyCurriculum(DomainRandomisation):
    """Records the actions, values and success flag of every reported episode."""

    needs = frozenset({"actions", "values"})

    def __init__(self):
        super().__init__()
        self.reported = []

    def update(self, episodes):
        for row, length in enumerate(episodes.lengths):
            steps = episodes.actions[row, :length], episodes.values[row, :length]
            self.reported.append((*steps, episodes.successes[row]))


def create_vector_env(size=NUM_ENVS, **keywords):
    return gym.make_vec(ENV_ID, size, **SHORT_EPISODE_KWARGS | keywords)


def create_spy_env(size=NUM_ENVS, **keywords):
    return CurriculumWrapper(
        create_vector_env(size, **{"observation": "features"} | keywords), SpyCurriculum()
    )


def flatten_observations(observations, leading):
    """Flatten observations into float32 rows after the `leading` axes, in sorted key order."""
    if not hasattr(observations, "keys"):
        observations = {"": observations}
    arrays = [np.asarray(observations[key], np.float32) for key in sorted(observations.keys())]
    return np.concatenate([array.reshape(*leading, -1) for array in arrays], -1)


def replay_actions(actions, observation):
    """Replay `(steps, envs)` actions in single environments, and return the transitions."""
    names, per_env_columns = ("seen", "reached", "rewards", "terminated", "ended"), []
    for env_index, column in enumerate(np.asarray(actions).T):
        env, rows = gym.make(ENV_ID, observation=observation, **SHORT_EPISODE_KWARGS), []
        current_observation, _ = env.reset(seed=SEED + env_index)
        for action in column:
            next_observation, reward, terminated, truncated, _ = env.step(action)
            ended = terminated or truncated
            rows.append(
                (
                    flatten_observations(current_observation, ()),
                    flatten_observations(next_observation, ()),
                    reward,
                    terminated,
                    ended,
                )
            )
            current_observation = env.reset()[0] if ended else next_observation
        per_env_columns.append([np.array(values) for values in zip(*rows, strict=True)])
    steps = {
        name: np.stack([columns[n] for columns in per_env_columns], 1)
        for n, name in enumerate(names)
    }
    assert steps["terminated"].any() and (steps["ended"] & ~steps["terminated"]).any()
    return steps


def check_reported_episodes(spy, actions, values, terminated, ended, is_dummy=None):
    """Assert that `spy` received exactly the episodes that ended in the `(steps, envs)` arrays."""
    expected, starts = [], np.zeros(ended.shape[1], int)
    for step, env_index in np.argwhere(ended):
        rows = np.arange(starts[env_index], step + 1)
        rows = rows if is_dummy is None else rows[~is_dummy[rows, env_index]]
        expected.append(
            (actions[rows, env_index], values[rows, env_index], terminated[step, env_index])
        )
        starts[env_index] = step + 1
    assert len(spy.reported) == len(expected) > 0
    for reported, expected_episode in zip(spy.reported, expected, strict=True):
        assert (
            reported[0].tolist() == expected_episode[0].tolist()
            and reported[2] == expected_episode[2]
        )
        np.testing.assert_allclose(reported[1], expected_episode[1], atol=1e-5)


def load_example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}_ppo.py"))


def run_doc_snippets(word):
    """Run the `py` blocks of libraries.md with `word`, whose side effects test_docs must avoid."""
    text = (ROOT / "docs" / "libraries.md").read_text(encoding="utf-8")
    blocks = [
        snippet
        for snippet in re.findall(r"^```py\n(.*?)^```", text, re.M | re.S)
        if word in snippet
    ]
    assert blocks
    for block in blocks:
        exec(block, {})
