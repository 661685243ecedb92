"""The observation spaces."""

from typing import Any

import numpy as np
from gymnasium import spaces

from gym_atlas.envs.config import EnvConfig
from gym_atlas.envs.features import count_features
from gym_atlas.levels.tiles import MAX_ENCODING, NUM_DIRECTIONS
from gym_atlas.tasks.packed import NO_EDGE


def make_observation_space(config: EnvConfig) -> spaces.Space[Any]:
    """Return one environment's observation space: a Dict, or a Box for `observation="features"`."""
    view_size = int(config.view_size)
    if config.observation == "features":
        return spaces.Box(0.0, 1.0, (count_features(view_size),), np.float32)

    max_encoding = np.tile(np.array(MAX_ENCODING, np.uint8), (view_size, view_size, 1))
    return spaces.Dict(
        {
            "direction": spaces.Discrete(NUM_DIRECTIONS),
            "image": spaces.Box(0, max_encoding, dtype=np.uint8),
            **make_machine_spaces(config),
            "rm_state": spaces.Discrete(config.limits.max_states),
        }
    )


def make_machine_spaces(config: EnvConfig) -> dict[str, spaces.Space[Any]]:
    """Return the spaces of the reward machine arrays, by observation key."""
    _, max_states, max_edges, max_literals = config.limits
    max_proposition = config.max_proposition
    # Any problem may be supplied at a reset, so any reward is possible.
    max_reward = float(np.finfo(np.float32).max / 4)
    return {
        "rm_edges": spaces.Box(NO_EDGE, max_states - 1, (max_edges, 2), np.int16),
        "rm_literals": spaces.Box(
            -max_proposition, max_proposition, (max_edges, max_literals), np.int16
        ),
        "rm_rewards": spaces.Box(-max_reward, max_reward, (max_edges,), np.float32),
    }


def make_batched_space(space: spaces.Space[Any], size: int) -> spaces.Space[Any]:
    """Like Gymnasium's `batch_space`, but the bounds are broadcast views and take no memory.

    Copied bounds would add 50% to the memory that the environments use.
    """
    if isinstance(space, spaces.Dict):
        return spaces.Dict(
            {key: make_batched_space(subspace, size) for key, subspace in space.items()}
        )
    if isinstance(space, spaces.Discrete):
        return spaces.MultiDiscrete(np.full(size, space.n))
    assert isinstance(space, spaces.Box)
    box = spaces.Box(space.low[None], space.high[None], dtype=space.dtype.type)
    box._shape = (size, *space.shape)
    for bound in ("low", "high", "bounded_below", "bounded_above"):
        setattr(box, bound, np.broadcast_to(getattr(space, bound), box.shape))
    return box
