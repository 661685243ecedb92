"""References for the planner's tests: exhaustive search on tiny problems, and the real environment.

The search shares only the engine's dynamics with the planner. It stores complete states.
"""

import gymnasium as gym
import numba
import numpy as np

from gym_atlas import Level, Problem, RewardMachine
from gym_atlas.engine.physics import NUM_ACTIONS, apply_action, load_level
from gym_atlas.engine.state import ENV_STATE_DTYPE, EngineConfig
from gym_atlas.engine.visibility import NO_FIRING_EDGE, find_firing_edge
from gym_atlas.levels.tiles import DOORS, FLOOR, MOVABLES, WALKABLE, WALL, list_tiles
from gym_atlas.problems.batch import ProblemList
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.packed import TARGET, find_outgoing_edges
from gym_atlas.tasks.propositions import FIRST_TILES, FORM, NAMES, NEXT, SECOND_TILES

NO_PLAN, TOO_LARGE = -1, -2
CELLS_PER_WORD = 10  # six bits per cell; three words hold a level's interior
SIZES = [(1, 4), (1, 7), (2, 2), (2, 3), (2, 4), (2, 5), (3, 3), (3, 4), (4, 4)]


def find_shortest_lengths(batch, view_size=5, max_steps=512, max_search_states=300_000):
    """Return each problem's shortest plan length, or NO_PLAN or TOO_LARGE."""
    engine_config = EngineConfig.from_settings(batch.grids.shape[1], view_size, max_steps)
    lengths = []
    for tiles, header, edges, literals, _ in zip(*batch, strict=True):
        y, x = np.mgrid[1 : header["height"] - 1, 1 : header["width"] - 1] + engine_config.margin
        cells = (y * engine_config.stride + x).ravel()
        assert len(cells) <= 3 * CELLS_PER_WORD
        lengths.append(
            _search_breadth_first(
                tiles, header, edges, literals, cells, engine_config, max_search_states
            )
        )
    return np.array(lengths)


@numba.njit
def _search_breadth_first(tiles, header, edges, literals, cells, engine_config, max_search_states):
    agents, words = np.zeros(1, ENV_STATE_DTYPE), np.zeros(3, np.int64)
    agent, grid = (
        agents[0],
        np.zeros(
            (engine_config.stride + engine_config.margin + 1) * engine_config.stride, np.uint8
        ),
    )
    load_level(agent, grid, tiles, header, engine_config)
    agent.state = START
    _step_reward_machine(agent, grid, edges, literals, engine_config)
    if agent.state == ACCEPT:
        return 1

    layer = [_pack_state(agent, grid, cells, words)]
    visited = set(layer)
    for steps in range(1, engine_config.max_steps + 1):
        next_layer = layer[:0]
        for state in layer:
            for action in range(NUM_ACTIONS):
                _unpack_state(state, agent, grid, cells)
                apply_action(agent, grid, engine_config.stride, action)
                _step_reward_machine(agent, grid, edges, literals, engine_config)
                if agent.state == ACCEPT:
                    return steps
                child = _pack_state(agent, grid, cells, words)
                if child not in visited:
                    visited.add(child)
                    next_layer.append(child)
        if len(visited) > max_search_states:
            return TOO_LARGE
        layer = next_layer
    return NO_PLAN


@numba.njit
def _step_reward_machine(agent, grid, edges, literals, engine_config):
    start, stop = find_outgoing_edges(edges, agent.state)
    edge = find_firing_edge(literals, start, stop, agent, grid, engine_config)
    if edge != NO_FIRING_EDGE:
        agent.state = edges[edge, TARGET]


@numba.njit
def _pack_state(agent, grid, cells, words):
    words[:] = 0
    for index in range(len(cells)):
        words[index // CELLS_PER_WORD] |= grid[cells[index]] << 6 * (index % CELLS_PER_WORD)
    pose = agent.position << 24 | agent.state << 8 | agent.direction << 6 | agent.pocket
    return words[0], words[1], words[2], np.int64(pose)


@numba.njit
def _unpack_state(state, agent, grid, cells):
    for index in range(len(cells)):
        grid[cells[index]] = state[index // CELLS_PER_WORD] >> 6 * (index % CELLS_PER_WORD) & 63
    pose = state[3]
    agent.position, agent.state = pose >> 24, pose >> 8 & 0xFFFF
    agent.direction, agent.pocket = pose >> 6 & 3, pose & 63


def sample_tiny_problem(rng, sizes=SIZES):
    """Sample a small two-colour level, and a chain or an arbitrary graph task over its objects."""
    level = _sample_tiny_level(rng, sizes)
    present = {int(level.pocket), *level.grid.ravel().tolist()}
    tiles = sum(1 << tile for tile in present)
    for door in present.intersection(list_tiles(DOORS)):  # in any state
        tiles |= sum(1 << other for other in list_tiles(DOORS) if other % 8 == door % 8)
    is_applicable = (FIRST_TILES & tiles != 0) & ((FORM != NEXT) | (SECOND_TILES & tiles != 0))
    by_form = [np.flatnonzero(is_applicable & (form == FORM)) for form in range(3)]
    by_form = [proposition_ids for proposition_ids in by_form if len(proposition_ids)]

    def sample_literal(negation_probability):
        proposition_id = rng.choice(by_form[rng.integers(len(by_form))])
        return "-" * (rng.random() < negation_probability) + NAMES[proposition_id - 1]

    length = rng.integers(1, 4)
    if rng.random() < 0.4:
        return Problem(level, RewardMachine.chain(*(sample_literal(0) for _ in range(length))))

    def sample_condition():
        return [
            sample_literal(0.15),
            *(sample_literal(0.5) for _ in range(rng.choice([0, 0, 1, 2]))),
        ]

    states = [START, *range(2, length + 1), ACCEPT]
    edges = [(states[step], states[step + 1], sample_condition()) for step in range(length)]
    for _ in range(rng.integers(4)):  # branches, self-loops, back edges and dead states
        edge = rng.choice(states[:-1]), rng.choice([*states, 9, 9]), sample_condition()
        edges.insert(rng.integers(len(edges) + 1), edge)
    return Problem(level, RewardMachine(edges))


def _sample_tiny_level(rng, sizes):
    colours = rng.choice(6, 2)
    movables, doors = (
        [tile for tile in list_tiles(tiles) if tile % 8 in colours] for tiles in (MOVABLES, DOORS)
    )
    interior = np.full(rng.permutation(sizes[rng.integers(len(sizes))]), FLOOR)
    objects = [*rng.choice(movables, rng.integers(1, 4)), *rng.choice(doors, rng.integers(3))]
    objects = [*objects, *[WALL] * rng.integers(1 + interior.size // 3)][: interior.size]
    interior.flat[rng.choice(interior.size, len(objects), replace=False)] = objects
    y, x = rng.integers(interior.shape)
    carried_tile = rng.choice(movables) if rng.random() < 0.2 else FLOOR
    if not WALKABLE >> int(interior[y, x]) & 1:
        carried_tile = interior[y, x] if MOVABLES >> int(interior[y, x]) & 1 else carried_tile
        interior[y, x] = FLOOR
    return Level(
        np.pad(interior, 1, constant_values=WALL), (x + 1, y + 1), rng.integers(4), carried_tile
    )


def measure_success_steps(batch, actions, **keywords):
    """Run one row of actions per problem in a real environment, and return each success step.

    Actions are padded with -1. A problem whose actions end without success gets NO_PLAN.
    """
    problems = ProblemList(batch)
    envs = gym.make_vec("Atlas-MultiRoom-v0", batch.size, problems=problems, **keywords)
    envs.reset(seed=0, options={"problems": problems})
    steps, is_running = np.full(batch.size, NO_PLAN), np.ones(batch.size, bool)
    for step, column in enumerate(np.transpose(actions), start=1):
        _, _, terminated, truncated, info = envs.step(column.clip(0))
        is_running &= column >= 0
        steps[is_running & terminated & info.get("is_success", False)] = step
        is_running &= ~(terminated | truncated)
    return steps
