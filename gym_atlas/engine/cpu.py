"""CPU kernels that reset, step and observe a batch of environments."""

import numba

from gym_atlas.engine.episode import (
    begin_episode,
    is_terminal,
    step_episode,
    write_machine_outputs,
    write_step_outputs,
)
from gym_atlas.engine.physics import NUM_ACTIONS, store_level
from gym_atlas.engine.prefetch import prefetch_cache_line
from gym_atlas.engine.state import EngineConfig, EnvStates, StepOutputs
from gym_atlas.engine.visibility import evaluate_proposition, get_visible_tiles, write_view
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.tasks.propositions import FIRST_TILES, FORM, NEXT, SECOND_TILES
from gym_atlas.utils.jit import Array, device, force_inline, kernel, threaded_kernel

BAD_ACTION = -1
_PREFETCH_DISTANCE = 16


@kernel
def reset_envs(
    env_states: EnvStates,
    problems: ProblemBatch,
    env_indices: Array,
    rules: EngineConfig,
    out: StepOutputs,
) -> None:
    """Start episodes on the rows `env_indices` of `problems`, and write those rows of `out`."""
    for env_index in env_indices:
        begin_episode(env_states, problems, env_index, rules)
        _write_env_outputs(env_states, env_index, rules, out)


@kernel
def write_all_outputs(env_states: EnvStates, rules: EngineConfig, out: StepOutputs) -> None:
    """Write every environment's outputs, without stepping."""
    for env_index in range(len(env_states.status)):
        _write_env_outputs(env_states, env_index, rules, out)


@kernel
def step_single_env(
    env_states: EnvStates, action: int, rules: EngineConfig, image: Array
) -> tuple[float, bool, int, int]:
    """Step a batch of one. Return reward, terminated, direction and reward machine state."""
    reward = step_episode(env_states, 0, action, rules, image)
    env_state = env_states.status[0]
    return reward, is_terminal(env_state, rules), env_state.direction, env_state.state


@kernel
def step_all(env_states: EnvStates, actions: Array, rules: EngineConfig, out: StepOutputs) -> int:
    """Step every environment. Return the number that ended, or BAD_ACTION without stepping."""
    if not _are_actions_valid(actions):
        return BAD_ACTION
    return _step_range(env_states, actions, rules, out, 0, len(actions))


@threaded_kernel
def step_all_threaded(
    env_states: EnvStates, actions: Array, rules: EngineConfig, out: StepOutputs, num_threads: int
) -> int:
    """Like `step_all`, with one contiguous range of environments per thread."""
    if not _are_actions_valid(actions):
        return BAD_ACTION
    ended_count = 0
    for thread in numba.prange(num_threads):
        start, stop = (
            len(actions) * thread // num_threads,
            len(actions) * (thread + 1) // num_threads,
        )
        ended_count += _step_range(env_states, actions, rules, out, start, stop)
    return ended_count


@kernel
def evaluate_labels(
    env_states: EnvStates, env_indices: Array, rules: EngineConfig, truth_values: Array
) -> None:
    """Set `truth_values[i, n - 1]` to whether proposition `n` holds in `env_indices[i]`."""
    for row, env_index in enumerate(env_indices):
        agent, grid = env_states.status[env_index], env_states.grids[env_index]
        visible_tiles = get_visible_tiles(agent, grid, rules)
        for proposition in range(1, truth_values.shape[1] + 1):
            # Most propositions are `next` pairs, and few of those have both operands in view.
            sees_both = (
                FIRST_TILES[proposition] & visible_tiles != 0
                and SECOND_TILES[proposition] & visible_tiles != 0
            )
            may_hold = FORM[proposition] != NEXT or sees_both
            truth_values[row, proposition - 1] = may_hold and evaluate_proposition(
                proposition, agent, grid, rules
            )


@kernel
def snapshot_levels(
    env_states: EnvStates, env_indices: Array, rules: EngineConfig, batch: ProblemBatch
) -> None:
    """Overwrite the level in row `i` of `batch` with the current level of `env_indices[i]`."""
    for row, env_index in enumerate(env_indices):
        env_state, grid = env_states.status[env_index], env_states.grids[env_index]
        store_level(env_state, grid, batch.grids[row], batch.headers[row], rules)


@device
def _are_actions_valid(actions: Array) -> bool:
    are_valid = True
    for env_index in range(len(actions)):
        are_valid &= (actions[env_index] >= 0) & (actions[env_index] < NUM_ACTIONS)
    return are_valid


@device
def _step_range(
    env_states: EnvStates,
    actions: Array,
    rules: EngineConfig,
    out: StepOutputs,
    start: int,
    stop: int,
) -> int:
    images = out.image.reshape(len(actions), -1)
    ended_count = 0
    for env_index in range(numba.uint64(start), numba.uint64(stop)):
        _prefetch_env(
            env_states, images, min(numba.int64(env_index) + _PREFETCH_DISTANCE, stop - 1), rules
        )
        reward = step_episode(env_states, env_index, actions[env_index], rules, images[env_index])
        ended_count += write_step_outputs(
            env_states.status[env_index], env_index, reward, rules, out
        )
    write_machine_outputs(env_states, start, stop, out)
    return ended_count


@force_inline
def _prefetch_env(
    env_states: EnvStates, images: Array, env_index: int, rules: EngineConfig
) -> None:
    """Prefetch the memory that an environment's step uses, as large batches stall on misses."""
    view_span = (rules.view_size - 1) * rules.stride
    centre = env_index * env_states.grids.shape[1] + env_states.status[env_index].position
    for offset in (
        -view_span,
        -view_span // 3,
        view_span // 3,
        view_span,
    ):  # every cache line, at default sizes
        prefetch_cache_line(env_states.grids, centre + offset)
    prefetch_cache_line(images, env_index * images.shape[1])
    prefetch_cache_line(
        env_states.status, (env_index + _PREFETCH_DISTANCE) * env_states.status.itemsize
    )


@device
def _write_env_outputs(
    env_states: EnvStates, env_index: int, rules: EngineConfig, out: StepOutputs
) -> None:
    write_view(
        env_states.status[env_index],
        env_states.grids[env_index],
        rules,
        out.image[env_index].reshape(-1),
    )
    write_step_outputs(env_states.status[env_index], env_index, 0.0, rules, out)
    write_machine_outputs(env_states, env_index, env_index + 1, out)
