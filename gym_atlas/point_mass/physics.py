"""PointMass's dynamics (Koprulu et al., 2023), as batched kernels."""

import math

import numpy as np

from gym_atlas.utils.jit import Array, Record, device, kernel
from gym_atlas.utils.rng import sample_uniform

HALF_WIDTH, HALF_HEIGHT = 7.0, 4.0
START_Y, GOAL_Y, GOAL_RADIUS = 3.0, -3.0, 0.25
MAX_FORCE = 10.0
NOISE = 0.05
MIN_DOOR_WIDTH, MAX_DOOR_WIDTH = 0.5, 14.0
TARGET_CENTRE, TARGET_WIDTH = 3.5, 0.5
TARGET_CENTRE_SCALE, TARGET_WIDTH_SCALE = 0.7, 0.5

OBSERVATION_FIELDS = ("x", "vx", "y", "vy", "door_centre", "door_width")
MASS_DTYPE = np.dtype([*((name, np.float64) for name in OBSERVATION_FIELDS), ("steps", np.int64)])

_SUBSTEPS, _DT = 10, 0.01
_GAIN = 1.5
_REWARD_DECAY = 0.6


@kernel
def reset_masses(masses: Array, env_indices: Array, contexts: Array, streams: Array) -> None:
    """Start episodes with one row of `contexts` each, or sample the target if it is empty."""
    for row, env in enumerate(env_indices):
        mass = masses[env]
        mass.x, mass.vx, mass.y, mass.vy, mass.steps = 0.0, 0.0, START_Y, 0.0, 0
        if len(contexts):
            mass.door_centre, mass.door_width = contexts[row, 0], contexts[row, 1]
        else:
            _sample_door(mass, streams[env])


@kernel
def step_masses(
    masses: Array,
    forces: Array,
    needs_reset: Array,
    noise: float,
    streams: Array,
    rewards: Array,
    crashes: Array,
    successes: Array,
) -> bool:
    """Step the masses, skipping `needs_reset`. If any force is NaN, step none and return False."""
    for env in range(len(masses)):
        if math.isnan(forces[env, 0]) or math.isnan(forces[env, 1]):
            return False
    for env in range(len(masses)):
        rewards[env], crashes[env], successes[env] = 0.0, False, False
        if not needs_reset[env]:
            mass = masses[env]
            crashes[env] = _integrate_step(
                mass, forces[env, 0], forces[env, 1], noise, streams[env]
            )
            distance = math.sqrt(mass.x**2 + (mass.y - GOAL_Y) ** 2)
            rewards[env] = math.exp(-_REWARD_DECAY * distance)
            successes[env] = distance < GOAL_RADIUS
            mass.steps += 1
    return True


@device
def _integrate_step(
    mass: Record, force_x: float, force_y: float, noise: float, rng: Record
) -> bool:
    """Integrate one environment step, and return whether the mass hit the wall."""
    acceleration_x, acceleration_y = (
        _GAIN * _clip_symmetric(force_x, MAX_FORCE),
        _GAIN * _clip_symmetric(force_y, MAX_FORCE),
    )
    for _ in range(_SUBSTEPS):
        x = _clip_symmetric(mass.x + _DT * mass.vx, HALF_WIDTH)
        y = _clip_symmetric(mass.y + _DT * mass.vy, HALF_HEIGHT)
        if mass.y >= 0 > y or mass.y <= 0 < y:
            crossing_x = mass.x + (x - mass.x) * mass.y / (mass.y - y)
            if abs(crossing_x - mass.door_centre) > mass.door_width / 2:
                mass.x, mass.vx, mass.y, mass.vy = crossing_x, 0.0, 0.0, 0.0
                return True
        noise_x, noise_y = _sample_normal_pair(rng)
        mass.x, mass.y = x, y
        mass.vx += _DT * (acceleration_x + noise * noise_x)
        mass.vy += _DT * (acceleration_y + noise * noise_y)
    return False


@device
def _sample_door(mass: Record, rng: Record) -> None:
    """Rejection-sample a door from the target, a bivariate Cauchy: both axes share the divisor."""
    while True:
        (first, second), divisor = _sample_normal_pair(rng), abs(_sample_normal_pair(rng)[0])
        mass.door_centre = TARGET_CENTRE + TARGET_CENTRE_SCALE * first / divisor
        mass.door_width = TARGET_WIDTH + TARGET_WIDTH_SCALE * second / divisor
        if (
            abs(mass.door_centre) <= HALF_WIDTH
            and MIN_DOOR_WIDTH <= mass.door_width <= MAX_DOOR_WIDTH
        ):
            return


@device
def _sample_normal_pair(rng: Record) -> tuple[float, float]:
    """Return two standard normal samples, by Marsaglia's polar method."""
    while True:
        first, second = 2 * sample_uniform(rng) - 1, 2 * sample_uniform(rng) - 1
        radius_squared = first**2 + second**2
        if 0 < radius_squared < 1:
            scale = math.sqrt(-2 * math.log(radius_squared) / radius_squared)
            return first * scale, second * scale


@device
def _clip_symmetric(value: float, bound: float) -> float:
    return min(max(value, -bound), bound)
