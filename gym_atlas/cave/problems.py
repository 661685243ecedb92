"""Cave problems: their task, packing, detection and size-dependent step limit."""

import numpy as np

from gym_atlas.levels.tiles import FLOOR
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.packed import NO_EDGE, NO_LITERAL, SOURCE, TARGET, count_edges
from gym_atlas.tasks.propositions import AT_GOAL
from gym_atlas.tasks.reward_machine import RewardMachine
from gym_atlas.utils.jit import Array, device, kernel

TASK = RewardMachine.chain("at_goal")
CAVE_SIZE, STEP_LIMIT = 15, 250


def pack(grids: Array, starts: Array, directions: Array) -> ProblemBatch:
    """Pack square grids into cave problems with the task `TASK`. The inputs are not validated.

    Args:
        grids: `(problems, size, size)` tiles.
        starts: `(problems, 2)`: the agent's `(x, y)` in each grid.
        directions: `(problems,)`: the agent's direction in each grid.

    Returns:
        A batch with one row per grid.
    """
    row_count, size, _ = grids.shape
    batch = ProblemBatch.create_empty(row_count, Limits(size, max_edges=1, max_literals=1))
    headers = batch.headers
    batch.grids[:] = grids
    headers["width"] = headers["height"] = size
    headers["x"], headers["y"] = np.transpose(starts)
    headers["direction"], headers["pocket"] = directions, FLOOR
    _set_tasks(batch)
    return batch


def are_caves(batch: ProblemBatch) -> Array:
    """Return a `(batch.size,)` bool array: whether each row's whole task is `at_goal`."""
    is_cave_mask = np.zeros(batch.size, np.bool_)
    if (batch.literals == AT_GOAL).any():  # avoids compiling the kernel for other problems
        _mark_caves(batch, is_cave_mask)
    return is_cave_mask


def settings_for(batch: ProblemBatch) -> dict[str, int]:
    """Return the environment keyword arguments for a batch of caves.

    Args:
        batch: The packed problems.

    Returns:
        `max_episode_steps` and `reward_horizon`, or an empty dict if any problem is not a cave.
        Both scale with the largest cave's area: 250 up to 15 by 15, and 2,250 for 45 by 45.
    """
    if not are_caves(batch).all():
        return {}
    step_limit = STEP_LIMIT * max(batch.measure_limits().max_size, CAVE_SIZE) ** 2 // CAVE_SIZE**2
    return {"max_episode_steps": step_limit, "reward_horizon": step_limit}


@device
def is_cave(batch: ProblemBatch, row: int) -> bool:
    """Return whether the whole task in `row` is `at_goal`."""
    edges, literals = batch.edges[row], batch.literals[row, 0]
    is_one_step = count_edges(edges) == 1 and edges[0, TARGET] == ACCEPT
    is_single_literal = len(literals) == 1 or literals[1] == NO_LITERAL
    return bool(is_one_step and literals[0] == AT_GOAL and is_single_literal)


@device
def set_task(batch: ProblemBatch, row: int) -> None:
    """Overwrite the task in `row` with `TASK`."""
    edges, literals, rewards = batch.edges[row], batch.literals[row], batch.rewards[row]
    edges.reshape(-1)[:] = NO_EDGE
    literals.reshape(-1)[:] = NO_LITERAL
    rewards[:] = 0.0
    edges[0, SOURCE], edges[0, TARGET], literals[0, 0], rewards[0] = START, ACCEPT, AT_GOAL, 1.0


@kernel
def _set_tasks(batch: ProblemBatch) -> None:
    for row in range(len(batch.headers)):
        set_task(batch, row)


@kernel
def _mark_caves(batch: ProblemBatch, is_cave_mask: Array) -> None:
    for row in range(len(is_cave_mask)):
        is_cave_mask[row] = is_cave(batch, row)
