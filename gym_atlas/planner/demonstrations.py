"""Expert demonstrations: recorded episodes of the planner's policy."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_atlas.engine.physics import TURN_LEFT
from gym_atlas.planner.expert import Expert
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_MAX_NUM_ENVS = 256
_RESERVED_KEYWORDS = {"num_envs", "autoreset_mode", "vectorization_mode"}


class Demonstrations(NamedTuple):
    """Successful episodes, concatenated. Row `t` holds an observation and the action taken on it.

    Attributes:
        observations: In the environment's format: a dict of arrays, or one array.
        actions: `(steps,)` int64.
        rewards: `(steps,)`: the reward of each action.
        terminated: `(steps,)` bool: True on the last step of each episode.
        starts: `(episodes + 1,)`: episode `i` is the rows from `starts[i]` up to `starts[i + 1]`.
        final_observations: Row `i` is the observation after the last action of episode `i`.
    """

    observations: Any
    actions: Array
    rewards: Array
    terminated: Array
    starts: Array
    final_observations: Any


def demonstrate(
    episodes: int, env_id: str = "Atlas-MultiRoom-v0", *, seed: int = 0, **keywords: Any
) -> Demonstrations:
    """Record the expert on solvable problems. Episode `i` is that of `reset(seed=seed + i)`.

    >>> demos = demonstrate(10, rooms=1)
    >>> len(demos.actions) == len(demos.observations["image"]) == demos.starts[-1]
    np.True_

    Args:
        episodes: The number of episodes to record.
        env_id: The ID of the environment, which is created with `solvable_only=True`.
        seed: The seed of the first episode.
        **keywords: Keyword arguments for `gym.make`.

    Returns:
        The episodes, in the order of their seeds.

    Raises:
        ValueError: If `episodes` or `seed` is invalid, or `keywords` has `solvable_only=False`,
            `num_envs`, `autoreset_mode`, `vectorization_mode` or a `render_mode` other than None
            or "human".
    """
    episodes, seed = (
        validation.validate_integer("episodes", episodes, 1),
        validation.validate_seed(seed),
    )
    if not validation.validate_bool("solvable_only", keywords.pop("solvable_only", True)):
        raise ValueError("only solvable problems can be demonstrated, got solvable_only=False")
    for name in sorted(keywords.keys() & _RESERVED_KEYWORDS):
        raise ValueError(f"demonstrate chooses {name} itself, got {name}={keywords[name]!r}")
    if (render_mode := keywords.get("render_mode")) not in (None, "human"):
        raise ValueError(
            f"demonstrate returns no frames: expected None or 'human', got {render_mode=}"
        )
    num_envs = min(episodes, _MAX_NUM_ENVS)
    envs = gym.make_vec(env_id, num_envs, solvable_only=True, **keywords)
    expert = Expert(envs)
    steps, final_steps = [], []
    for first_episode in range(0, episodes, num_envs):
        indices = np.arange(first_episode, min(first_episode + num_envs, episodes))
        batch_steps, batch_final_steps = _run_episodes(envs, expert, indices, seed + first_episode)
        steps += batch_steps
        final_steps += batch_final_steps
    envs.close()

    episode_indices, observations, *other_columns = zip(*steps, strict=True)
    order = np.concatenate(episode_indices).argsort(kind="stable")
    actions, rewards, terminated = (
        _concatenate_and_take(column, order) for column in other_columns
    )
    starts = np.flatnonzero(np.concatenate([[True], terminated]))
    episode_indices, final_observations = zip(*final_steps, strict=True)
    final_observations = _concatenate_and_take(
        final_observations, np.concatenate(episode_indices).argsort()
    )
    return Demonstrations(
        _concatenate_and_take(observations, order),
        actions,
        rewards,
        terminated,
        starts,
        final_observations,
    )


def _run_episodes(
    envs: Any, expert: Expert, episode_indices: Array, seed: int
) -> tuple[list[Any], list[Any]]:
    """Run one episode in each of the first `len(episode_indices)` sub-environments.

    Return the columns of every step, and pairs of episode indices and final observations.
    """
    observations, _ = envs.reset(seed=seed)
    active_indices, steps, final_steps = np.arange(len(episode_indices)), [], []
    # Finished sub-environments only turn left, so they sample and solve no further problems.
    for planned_actions in expert._compute_plans(active_indices).T:
        actions = np.full(envs.num_envs, TURN_LEFT, np.int64)
        actions[active_indices], active_observations = (
            planned_actions[active_indices],
            _concatenate_and_take([observations], active_indices),
        )
        observations, rewards, terminated, _, _ = envs.step(actions)
        outcome = actions[active_indices], rewards[active_indices], terminated[active_indices]
        steps.append((episode_indices[active_indices], active_observations, *outcome))
        if len(ended_indices := active_indices[terminated[active_indices]]):
            final_steps.append(
                (
                    episode_indices[ended_indices],
                    _concatenate_and_take([observations], ended_indices),
                )
            )
        active_indices = active_indices[~terminated[active_indices]]
    return steps, final_steps


def _concatenate_and_take(chunks: Any, rows: Array) -> Any:
    """Concatenate arrays, or dicts of arrays, and select `rows`."""
    if isinstance(chunks[0], dict):
        return {
            key: _concatenate_and_take([chunk[key] for chunk in chunks], rows) for key in chunks[0]
        }
    return np.concatenate(chunks).take(rows, axis=0)
