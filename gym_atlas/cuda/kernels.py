"""The per-thread GPU kernel bodies: thread `t` of `n` processes environments `t`, `t + n`, ...

They use no CUDA-only features, so the simulator runs their CPU-compiled versions. Scratch arrays
have one row per thread, and `reset_mask` selects the environments that start an episode.
"""

from typing import NamedTuple

from gym_atlas.cave.random_caves import sample_random_cave
from gym_atlas.engine.episode import begin_episode, step_episode, write_step_outputs
from gym_atlas.engine.outcomes import write_outcome
from gym_atlas.engine.physics import NUM_ACTIONS, TURN_LEFT
from gym_atlas.engine.sources import SamplerScratch, sample_problem
from gym_atlas.engine.state import EngineConfig, EnvStates
from gym_atlas.engine.visibility import write_view
from gym_atlas.envs.features import FeatureScratch, write_features
from gym_atlas.levels.packed import FloodFillScratch
from gym_atlas.problems.batch import ProblemBatch, copy_problem
from gym_atlas.problems.sampler import SamplerConfig
from gym_atlas.utils.jit import Array, kernel
from gym_atlas.utils.rng import sample_below

FALLBACK_ACTION = TURN_LEFT
NO_ROW = -1


class KernelOutputs(NamedTuple):
    """The fields of `StepOutputs` that change at every step, with flattened images."""

    direction: Array
    image: Array
    rm_state: Array
    reward: Array
    terminated: Array
    truncated: Array
    success: Array


class StepErrors(NamedTuple):
    """Usage errors that the kernels have detected and the host has not yet raised."""

    any: Array  # a single flag: whether there is any error
    actions: Array  # each environment's last invalid action, or 0
    stepped_after_end: (
        Array  # the environments stepped after their episode's end, without autoreset
    )


@kernel
def step_envs(
    thread: int,
    num_threads: int,
    env_states: EnvStates,
    engine_config: EngineConfig,
    ended: Array,
    previously_ended: Array,
    errors: StepErrors,
    autoresets: bool,
    actions: Array,
    out: KernelOutputs,
) -> None:
    """Step every environment, after copying `ended` to `previously_ended`."""
    for env in range(thread, len(actions), num_threads):
        action = actions[env]
        if action < 0 or action >= NUM_ACTIONS:
            errors.any[0], errors.actions[env] = True, action
            action = FALLBACK_ACTION
        previously_ended[env] = ended[env]
        if ended[env] and not autoresets:
            errors.any[0] = errors.stepped_after_end[env] = True
        reward = step_episode(env_states, env, action, engine_config, out.image[env])
        ended[env] = write_step_outputs(env_states.status[env], env, reward, engine_config, out)  # type: ignore[arg-type]


@kernel
def reset_envs(
    thread: int,
    num_threads: int,
    env_states: EnvStates,
    problems: ProblemBatch,
    engine_config: EngineConfig,
    ended: Array,
    reset_mask: Array,
    write_all_outputs: bool,
    out: KernelOutputs,
) -> None:
    """Start episodes in `reset_mask` and write their outputs (all if `write_all_outputs`)."""
    for env in range(thread, len(reset_mask), num_threads):
        if reset_mask[env]:
            begin_episode(env_states, problems, env, engine_config)
        if reset_mask[env] or write_all_outputs:
            write_view(env_states.status[env], env_states.grids[env], engine_config, out.image[env])
            ended[env] = write_step_outputs(env_states.status[env], env, 0.0, engine_config, out)  # type: ignore[arg-type]


@kernel
def sample_problems(
    thread: int,
    num_threads: int,
    batch: ProblemBatch,
    streams: Array,
    sampler_config: SamplerConfig,
    engine_config: EngineConfig,
    scratches: SamplerScratch,
    reset_mask: Array,
) -> None:
    """Sample a problem into each row of `batch` in `reset_mask`."""
    flood = FloodFillScratch(scratches.flood.reached[thread], scratches.flood.queue[thread])
    scratch = SamplerScratch(scratches.status[thread], scratches.grid[thread], flood)
    for env in range(thread, len(reset_mask), num_threads):
        if reset_mask[env]:
            sample_problem(batch, env, sampler_config, engine_config, scratch, streams[env])


@kernel
def sample_caves(
    thread: int,
    num_threads: int,
    batch: ProblemBatch,
    streams: Array,
    max_tiles: int,
    reset_mask: Array,
) -> None:
    """Sample a random cave into each row of `batch` in `reset_mask`."""
    for env in range(thread, len(reset_mask), num_threads):
        if reset_mask[env]:
            sample_random_cave(batch, env, max_tiles, streams[env])


@kernel
def sample_from_pool(
    thread: int,
    num_threads: int,
    batch: ProblemBatch,
    streams: Array,
    pool: ProblemBatch,
    reset_mask: Array,
) -> None:
    """Copy a uniformly sampled problem from `pool` to each row of `batch` in `reset_mask`."""
    for env in range(thread, len(reset_mask), num_threads):
        if reset_mask[env]:
            copy_problem(batch, env, pool, sample_below(streams[env], len(pool.headers)))


@kernel
def assign_problems(
    thread: int, num_threads: int, batch: ProblemBatch, candidates: ProblemBatch, rows: Array
) -> None:
    """Copy row `rows[env]` of `candidates` to each environment, unless that index is NO_ROW."""
    for env in range(thread, len(rows), num_threads):
        if rows[env] != NO_ROW:
            copy_problem(batch, env, candidates, rows[env])


@kernel
def measure_ended_episodes(
    thread: int,
    num_threads: int,
    env_states: EnvStates,
    engine_config: EngineConfig,
    ended: Array,
    outcomes: Array,
) -> None:
    """Write the columns of `outcomes` for the environments in the mask `ended`."""
    for env in range(thread, len(ended), num_threads):
        if ended[env]:
            write_outcome(env_states, env, engine_config, outcomes, env)


@kernel
def write_env_features(
    thread: int,
    num_threads: int,
    scratches: FeatureScratch,
    direction: Array,
    image: Array,
    edges: Array,
    literals: Array,
    state: Array,
    features: Array,
) -> None:
    """Compute each environment's row of `features` from its Dict observation."""
    channels, tiles, to_accept, to_here = scratches
    scratch = FeatureScratch(channels[thread], tiles[thread], to_accept[thread], to_here[thread])
    for env in range(thread, len(features), num_threads):
        env_slice = slice(env, env + 1)
        write_features(
            direction[env_slice],
            image[env_slice],
            edges[env_slice],
            literals[env_slice],
            state[env_slice],
            scratch,
            features[env_slice],
        )
