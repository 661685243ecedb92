"""Multi-agent kernels: start positions, conflict resolution and team propositions.

Each agent acts and observes as a single agent does. A team uses an `EnvStates` of size one.
"""

from typing import NamedTuple

import numpy as np

from gym_atlas.engine.episode import (
    begin_episode,
    enter_state,
    mark_lava_failure,
    record_step,
    take_edge,
    write_step_outputs,
)
from gym_atlas.engine.physics import FORWARD, apply_action, get_cell_offset
from gym_atlas.engine.state import ENV_STATE_DTYPE, EngineConfig, EnvStates, StepOutputs
from gym_atlas.engine.visibility import (
    NUM_CHANNELS,
    evaluate_proposition,
    get_view_frame,
    make_edge_finder,
    write_view,
)
from gym_atlas.levels.tiles import ENCODING, FLOOR, LAVA, NUM_DIRECTIONS, SAFE
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.tasks.edges import START
from gym_atlas.tasks.packed import find_outgoing_edges
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, Record, device, kernel

CARRIED_TYPE, CARRIED_COLOUR, RELATIVE_DIRECTION = range(NUM_CHANNELS)
"""The channels of `TeamState.teammate_views`. All are 0 in a cell without a teammate."""

_UNOCCUPIED, _CLAIMED = -1, -2
_INFINITE_DISTANCE = np.iinfo(np.int32).max


class TeamState(NamedTuple):
    """The state of the agents that share one grid.

    Attributes:
        agents: ENV_STATE_DTYPE records. The first is also the environment's record, and so holds
            the reward machine's state.
        occupants: For each cell of the grid, the index of the agent in it.
        teammate_views: `(agents, view, view, 3)`: the teammates in each agent's view.
        start_distances, queue: Scratch space for choosing start positions.
    """

    agents: Array
    occupants: Array
    teammate_views: Array
    start_distances: Array
    queue: Array

    @classmethod
    def create_empty(cls, num_agents: int, rules: EngineConfig) -> "TeamState":
        occupants, start_distances, queue = (np.zeros(rules.grid_cells, np.int32) for _ in range(3))
        teammate_views = np.zeros(
            (num_agents, rules.view_size, rules.view_size, NUM_CHANNELS), np.uint8
        )
        return cls(
            np.zeros(num_agents, ENV_STATE_DTYPE), occupants, teammate_views, start_distances, queue
        )


@kernel
def begin_team_episode(
    env_states: EnvStates, problems: ProblemBatch, team: TeamState, rules: EngineConfig
) -> None:
    """Start an episode on a problem that has a free cell for every agent."""
    begin_episode(env_states, problems, 0, rules)
    _position_teammates(team, env_states.grids[0], rules.stride)
    enter_state(START, env_states, 0)  # repeat the reward machine's step at reset, with all agents
    _step_team_machine(env_states, team, rules)


@kernel
def observe_team(
    env_states: EnvStates, team: TeamState, rules: EngineConfig, out: StepOutputs
) -> None:
    """Write each agent's observation into its row of `out` and of `team.teammate_views`."""
    team.occupants[:] = _UNOCCUPIED
    for agent_index, agent in enumerate(team.agents):
        team.occupants[agent.position] = agent_index
    for agent_index, agent in enumerate(team.agents):
        write_view(agent, env_states.grids[0], rules, out.image[agent_index].reshape(-1))
        _write_teammate_view(agent_index, team, rules)
        out.direction[agent_index], out.rm_state[agent_index] = (
            agent.direction,
            env_states.status[0].state,
        )


@kernel
def step_team(
    env_states: EnvStates, team: TeamState, actions: Array, rules: EngineConfig, out: StepOutputs
) -> tuple[float, bool, bool, bool]:
    """Step a team after `observe_team`. Return reward, terminated, truncated and success."""
    env_state = env_states.status[0]
    for agent_index, agent in enumerate(team.agents):
        _apply_action_unless_blocked(
            agent, actions[agent_index], team.occupants, env_states.grids[0], rules.stride
        )
    distance = env_state.distance
    reward = record_step(env_state, distance, _step_team_machine(env_states, team, rules), rules)
    write_step_outputs(env_state, 0, reward, rules, out)
    observe_team(env_states, team, rules, out)
    return reward, out.terminated[0], out.truncated[0], out.success[0]


@device
def _apply_action_unless_blocked(
    agent: Record, action: int, occupants: Array, grid: Array, stride: int
) -> None:
    """Act, unless the front cell was occupied when the step began or has been claimed since."""
    front_cell = agent.position + get_cell_offset(agent.direction, stride)
    if action >= FORWARD and occupants[front_cell] != _UNOCCUPIED:
        return
    front_tile = grid[front_cell]
    apply_action(agent, grid, stride, action)
    if agent.position == front_cell or grid[front_cell] != front_tile:
        occupants[front_cell] = _CLAIMED


@device
def _holds_for_any(proposition: int, agents: Array, grid: Array, rules: EngineConfig) -> bool:
    is_true = False
    for agent in agents:
        is_true = is_true or evaluate_proposition(proposition, agent, grid, rules)
    return is_true


_find_team_firing_edge = make_edge_finder(_holds_for_any)


@device
def _step_team_machine(env_states: EnvStates, team: TeamState, rules: EngineConfig) -> float:
    for agent in team.agents:
        if env_states.status[0].is_burnt or env_states.grids[0, agent.position] == LAVA:
            return mark_lava_failure(env_states.status[0])
    start, stop = find_outgoing_edges(env_states.edges[0], env_states.status[0].state)
    edge = _find_team_firing_edge(
        env_states.literals[0], start, stop, team.agents, env_states.grids[0], rules
    )
    return take_edge(edge, env_states, 0, rules)


@device
def _write_teammate_view(agent_index: int, team: TeamState, rules: EngineConfig) -> None:
    agent, teammate_views = team.agents[agent_index], team.teammate_views[agent_index]
    corner, column_offset, row_offset = get_view_frame(agent, rules.stride, rules.view_size)
    teammate_views.reshape(-1)[:] = 0
    for x in range(rules.view_size):
        for y in range(rules.view_size):
            occupant = team.occupants[corner + x * column_offset + y * row_offset]
            if occupant != _UNOCCUPIED and occupant != agent_index:
                teammate, teammate_cell = team.agents[occupant], teammate_views[x, y]
                teammate_cell[CARRIED_TYPE] = ENCODING[teammate.pocket, CARRIED_TYPE]
                teammate_cell[CARRIED_COLOUR] = ENCODING[teammate.pocket, CARRIED_COLOUR]
                teammate_cell[RELATIVE_DIRECTION] = (teammate.direction - agent.direction) & (
                    NUM_DIRECTIONS - 1
                )


@device
def _position_teammates(team: TeamState, grid: Array, stride: int) -> None:
    """Put the other agents on the floor cells nearest to the first, with its direction."""
    first_agent = team.agents[0]
    _compute_start_distances(first_agent.position, grid, stride, team.start_distances, team.queue)
    for teammate in team.agents[1:]:
        teammate.position = team.start_distances.argmin()
        teammate.direction, teammate.pocket = first_agent.direction, FLOOR
        team.start_distances[teammate.position] = _INFINITE_DISTANCE


@device
def _compute_start_distances(
    origin: int, grid: Array, stride: int, start_distances: Array, queue: Array
) -> None:
    """Rank floor cells by path length from `origin`. Unreachable ones rank after all others."""
    start_distances[:] = _INFINITE_DISTANCE
    queue[0], start_distances[origin] = origin, 0
    head, tail = 0, 1
    while head < tail:
        current_cell, head = queue[head], head + 1
        for direction in range(NUM_DIRECTIONS):
            cell = current_cell + get_cell_offset(direction, stride)
            if start_distances[cell] == _INFINITE_DISTANCE and has_bit(SAFE, grid[cell]):
                queue[tail], start_distances[cell] = cell, start_distances[current_cell] + 1
                tail += 1

    for cell in range(len(grid)):
        if grid[cell] != FLOOR or cell == origin:
            start_distances[cell] = _INFINITE_DISTANCE
        elif start_distances[cell] == _INFINITE_DISTANCE:
            row_difference, column_difference = (
                cell // stride - origin // stride,
                cell % stride - origin % stride,
            )
            start_distances[cell] = len(grid) + abs(row_difference) + abs(column_difference)
