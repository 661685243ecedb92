"""Small and random problems, and comparison helpers, shared by the environment tests."""

import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from gym_atlas import Level, Problem, RewardMachine
from gym_atlas.levels.tiles import DOORS, FLOOR, MOVABLES, WALKABLE, WALL, list_tiles

ENV_ID = "Atlas-MultiRoom-v0"
ROOM_ENV_IDS = sorted(name for name in gym.registry if name.startswith("Atlas-") and "Room" in name)
LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE = range(6)

CORRIDOR = Level.parse("""
    ## ## ## ## ## ## ##
    ## >. .. kr xr ob ##
    ## ## ## ## ## ## ##""")
FETCH = Problem(CORRIDOR, RewardMachine.chain("carrying_key", "front_door_open", "front_ball"))
FETCH_PLAN = [FORWARD, PICK_UP, FORWARD, TOGGLE, FORWARD]
UNSOLVABLE_TASK = RewardMachine([])


def sample_level(rng, width, height):
    """Sample a cluttered level in two colours, so that keys often match doors."""
    colours = rng.choice(6, 2)
    movables, doors = (
        [tile for tile in list_tiles(tiles) if tile % 8 in colours] for tiles in (MOVABLES, DOORS)
    )
    grid = np.full((height, width), WALL)
    choices = [FLOOR] * 12 + [WALL] + movables + doors
    grid[1:-1, 1:-1] = rng.choice(choices, (height - 2, width - 2))
    x, y = rng.integers(1, [width - 1, height - 1])
    if not WALKABLE >> int(grid[y, x]) & 1:
        grid[y, x] = FLOOR
    return Level(grid, (x, y), rng.integers(4), rng.choice([FLOOR, rng.choice(movables)]))


def start_episode(problem, **keywords):
    """Return an environment that is reset to `problem`, and its first observation."""
    env = gym.make(ENV_ID, problems=[problem], **keywords)
    return env, env.reset(seed=0)[0]


def run_random_steps(env, steps, seed=0):
    """Take random actions in a single or vector environment, and return every result."""
    is_single = isinstance(env, gym.Env)
    shape = (steps,) if is_single else (steps, env.num_envs)
    results = []
    for action in np.random.default_rng(seed).integers(6, size=shape):
        results.append(env.step(action))
        if is_single and any(results[-1][2:4]):
            results.append(env.reset())
    return results


def are_identical(first, second):
    """Return whether two nested structures of arrays have equal values, types and shapes."""
    return data_equivalence(first, second, exact=True)


def run_python(script, *arguments, **options):
    """Run a script in a fresh interpreter that can import this module, and return its output."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    options |= {"cwd": Path(__file__).parent, "capture_output": True, "text": True}
    result = subprocess.run(command, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
