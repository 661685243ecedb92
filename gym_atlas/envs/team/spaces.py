"""The spaces of a team's observations and of its state."""

from typing import Any

import numpy as np
from gymnasium import spaces

from gym_atlas.envs.config import EnvConfig
from gym_atlas.envs.features import count_features
from gym_atlas.envs.spaces import make_machine_spaces, make_observation_space
from gym_atlas.envs.team.features import TEAMMATE_FEATURES
from gym_atlas.levels.tiles import MAX_ENCODING, NUM_DIRECTIONS

_MAX_CARRIED, _MAX_DIRECTION = MAX_ENCODING[:2], NUM_DIRECTIONS - 1


def make_agent_space(config: EnvConfig, num_agents: int) -> spaces.Space[Any]:
    """Return one agent's observation space: the single-agent space, plus any teammate fields."""
    single_agent_space, view_size = make_observation_space(config), int(config.view_size)
    if num_agents == 1:
        return single_agent_space
    if isinstance(single_agent_space, spaces.Dict):
        teammates = _make_uint8_box((*_MAX_CARRIED, _MAX_DIRECTION), view_size, view_size)
        return spaces.Dict({**single_agent_space, "teammates": teammates})
    size = count_features(view_size) + view_size**2 * len(TEAMMATE_FEATURES)
    return spaces.Box(0.0, 1.0, (size,), np.float32)


def make_state_space(config: EnvConfig, num_agents: int) -> spaces.Dict:
    """Return the Dict space of which `state()` is the flattened form."""
    size, max_states = config.limits.max_size, config.limits.max_states
    return spaces.Dict(
        {
            "agents": _make_uint8_box(
                (size - 1, size - 1, _MAX_DIRECTION, *_MAX_CARRIED), num_agents
            ),
            "grid": _make_uint8_box(MAX_ENCODING, size, size),
            **make_machine_spaces(config),
            "rm_state": spaces.Box(0, max_states - 1, (1,), np.int16),
        }
    )


def _make_uint8_box(row_maximum: tuple[int, ...], *shape: int) -> spaces.Box:
    return spaces.Box(0, np.tile(np.array(row_maximum, np.uint8), (*shape, 1)), dtype=np.uint8)
