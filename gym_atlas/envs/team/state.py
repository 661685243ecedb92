"""The kernel behind a team's `state()`."""

from gym_atlas.engine.physics import get_cell_index
from gym_atlas.engine.state import EngineConfig, EnvStates
from gym_atlas.engine.visibility import NUM_CHANNELS
from gym_atlas.levels.tiles import ENCODING
from gym_atlas.problems.batch import copy_cells
from gym_atlas.utils.jit import Array, device, kernel


@kernel
def write_state(
    env_states: EnvStates, agents: Array, engine_config: EngineConfig, state: Array
) -> None:
    """Write the fields of `make_state_space` to `state`, flattened and in that order."""
    offset = 0
    for agent in agents:
        y, x = divmod(agent.position - get_cell_index(0, 0, engine_config), engine_config.stride)
        state[offset], state[offset + 1], state[offset + 2] = x, y, agent.direction
        offset = _append_values(ENCODING[agent.pocket, :2], state, offset + 3)

    grid, size = env_states.grids[0], engine_config.stride - engine_config.margin
    for x in range(size):
        for y in range(size):
            tile = grid[get_cell_index(x, y, engine_config)]
            for channel in range(NUM_CHANNELS):
                state[offset], offset = ENCODING[tile, channel], offset + 1

    offset = _append_values(env_states.edges, state, offset)
    offset = _append_values(env_states.literals, state, offset)
    offset = _append_values(env_states.shaped_rewards, state, offset)
    state[offset] = env_states.status[0].state


@device
def _append_values(values: Array, state: Array, offset: int) -> int:
    copy_cells(state[offset:], values)
    return offset + values.size
