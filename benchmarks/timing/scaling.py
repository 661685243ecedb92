"""Times an operation at a base size and at ten times that size, and creates seeded inputs.

An operation has two rows in the table. The second names the factor by which the work grew, and its
ratio is the factor by which the time grew. Times are CPU times, so they exclude waiting for I/O.
"""

import gc
import itertools
import math
import resource
import time

import gymnasium as gym
import numpy as np
from test_environments import ATLAS_ENV_ID, NUM_ACTIONS

from gym_atlas import Level, RewardMachine
from gym_atlas.levels import tiles
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.propositions import NAMES, NUM_PUBLISHED

SCALE_FACTOR = 10
SCALING_TOLERANCE = (
    1.5  # time may grow this much faster than work, for log factors and cache misses
)

_ROUNDS, _MIN_ROUND_SECONDS, _TIME_BUDGET_SECONDS = 5, 0.01, 0.3


def measure_scaling(
    record_metric, name, create_workload, base_size, unit, *, work_factor=SCALE_FACTOR, warm_up=True
):
    """Add an operation's two rows.

    Args:
        create_workload: Takes a size, and returns the function to time.
        work_factor: The factor by which the work grows at ten times `base_size`.
    """
    small, large = (f"{name}: {size:,} {unit}" for size in (base_size, SCALE_FACTOR * base_size))
    record_metric(small, measure_milliseconds(create_workload(base_size), warm_up), "ms")
    times = measure_milliseconds(create_workload(SCALE_FACTOR * base_size), warm_up)
    record_metric(
        f"{large}, {work_factor}x the work",
        times,
        "ms",
        against=small,
        at_most=SCALING_TOLERANCE * work_factor,
    )


def measure_milliseconds(run, warm_up=True):
    """Return the CPU time per call in each of a few rounds. A slow function gets fewer rounds."""
    if warm_up:
        run()
    calls, rounds = 1, []
    gc.freeze()  # so that garbage collection skips what other benchmarks have imported
    while len(rounds) < _ROUNDS and calls * sum(rounds) < _TIME_BUDGET_SECONDS:
        start = _get_cpu_seconds()
        for _ in range(calls):
            run()
        elapsed = _get_cpu_seconds() - start
        if rounds or elapsed >= _MIN_ROUND_SECONDS:
            rounds.append(elapsed / calls)
        else:
            calls *= 3
    gc.unfreeze()
    return [1000 * seconds for seconds in rounds]


def _get_cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def create_random_level(cells, seed=0):
    """Return a square level of about `cells` cells, with 10% walls and 5% objects."""
    rng, side = np.random.default_rng(seed), math.isqrt(cells)
    objects = rng.choice(tiles.list_tiles(tiles.MOVABLES | tiles.DOORS), (side - 2, side - 2))
    uniform = rng.random(objects.shape)
    interior = np.select([uniform < 0.05, uniform < 0.15], [objects, tiles.WALL], tiles.FLOOR)
    interior[side // 2, side // 2] = tiles.FLOOR
    return Level(np.pad(interior, 1, constant_values=tiles.WALL), (side // 2 + 1, side // 2 + 1))


def create_random_task(edges, seed=0):
    """Return a chain in which every state also has an edge to a random state.

    Every edge has two literals.
    """
    rng = np.random.default_rng(seed)
    states = [START, *range(ACCEPT + 1, ACCEPT + edges // 2), ACCEPT]
    return RewardMachine(
        (source, target, [positive, f"-{negative}"], float(target == ACCEPT))
        for source, successor in itertools.pairwise(states)
        for target in (successor, int(rng.choice(states)))
        for positive, negative in [rng.choice(NAMES[:NUM_PUBLISHED], 2, replace=False).tolist()]
    )


def create_reset_envs(num_envs, name=ATLAS_ENV_ID, **keywords):
    envs = gym.make_vec(name, num_envs, **keywords)
    envs.reset(seed=0)
    return envs


def sample_problems(count, **keywords):
    """Return packed problems from the default sampler."""
    return create_reset_envs(count, **keywords).unwrapped.problems


def stagger_episodes(envs, episode_steps):
    """Step `envs` until episode ends are evenly distributed over the steps, as in training."""
    envs.reset(seed=0)
    envs.action_space.seed(0)
    reset_steps = np.arange(envs.num_envs) * episode_steps // envs.num_envs
    for step in range(episode_steps):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        envs.reset(options={"reset_mask": terminated | truncated | (reset_steps == step)})
    return envs


def create_random_policy(seed=0):
    rng = np.random.default_rng(seed)
    return lambda observations, is_first: rng.integers(NUM_ACTIONS, size=len(is_first))
