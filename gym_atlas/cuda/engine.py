"""A batch of environments in GPU memory. Only a copy to the host synchronizes with the GPU."""

from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from gym_atlas.cave.random_caves import RandomCaveSampler
from gym_atlas.cuda import kernels
from gym_atlas.cuda.gpu import Gpu, KernelLauncher
from gym_atlas.cuda.kernels import KernelOutputs, StepErrors
from gym_atlas.engine.engine import Engine
from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.engine.sources import PoolSource, ProblemSource, SamplerScratch, SamplerSource
from gym_atlas.engine.state import EnvStates, StepOutputs
from gym_atlas.envs.features import FeatureScratch
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.utils.jit import Array
from gym_atlas.utils.rng import create_streams


class CudaEngine:
    """The GPU counterpart of `Engine`. `env_indices` are host arrays, and masks are GPU tensors.

    Attributes:
        source: `source(mask)` writes new problems to the masked rows. A curriculum replaces it.
        ended: The mask of environments whose episode has ended and that have not been reset.
        previously_ended: The value of `ended` before the last step.
        assign_problems: `assign_problems(candidates, rows)` copies problems from a batch on the
            GPU; see `kernels.assign_problems`.
        measure_outcomes: `measure_outcomes(outcomes)` writes the columns of the ended episodes.
    """

    def __init__(self, gpu: Gpu, host: Engine, autoresets: bool) -> None:
        self.gpu, self.autoresets, self._host_source = gpu, autoresets, host.source
        size, limits, rules = host.size, host.limits, host.rules
        self.size, self.limits, self.rules = size, limits, rules
        self.problems = problems = gpu.copy_to_device(host.problems)
        reward_machine_arrays = problems.edges, problems.literals, problems.rewards
        self.env_states = EnvStates._make(
            gpu.copy_to_device(_get_episode_arrays(host.env_states)) + reward_machine_arrays
        )
        self.streams = gpu.copy_to_device(host.streams)
        self.ended, self.previously_ended, self._empty_mask = (
            gpu.create_zeros((size,), np.bool_) for _ in range(3)
        )
        self._step_errors = gpu.copy_to_device(_create_empty_errors(size))
        self._has_fault = gpu.create_host_flag()

        def bind_for_batch(body: Any, *bound_arguments: Any) -> KernelLauncher:
            return gpu.bind_kernel(body, size, *bound_arguments)

        self.source: Callable[[Tensor], None] = self._bind_source(host.source)
        self.assign_problems = bind_for_batch(kernels.assign_problems, problems)
        self.measure_outcomes = bind_for_batch(
            kernels.measure_ended_episodes, self.env_states, rules, self.ended
        )
        flags = self.ended, self.previously_ended, self._step_errors, autoresets
        self._launch_step = bind_for_batch(kernels.step_envs, self.env_states, rules, *flags)
        self._launch_reset = bind_for_batch(
            kernels.reset_envs, self.env_states, problems, rules, self.ended
        )
        scratch = gpu.allocate_scratch(
            FeatureScratch.create_empty(rules.view_size, limits.max_states), size
        )
        self._launch_features = bind_for_batch(kernels.write_env_features, scratch)

    def seed(self, env_indices: Array, seeds: Iterable[int]) -> None:
        """Reseed the random streams of `env_indices`."""
        self.streams.raw_bytes[self.gpu.copy_to_device(env_indices)] = self.gpu.copy_to_device(
            create_streams(seeds)
        ).raw_bytes

    def reset_from_source(self, env_indices: Array, out: StepOutputs) -> None:
        self.reset_masked(self.gpu.copy_to_device(self._create_mask(env_indices)), out)

    def reset_masked(self, reset_mask: Tensor, out: StepOutputs) -> None:
        """Start episodes on problems from the source, and write those rows of `out`."""
        self.source(reset_mask)
        self._launch_reset(reset_mask, False, _select_kernel_outputs(out))

    def reset_to_problems(
        self, env_indices: Array, problems: ProblemBatch, out: StepOutputs
    ) -> None:
        self.put_problems(env_indices, problems)
        self._launch_reset(
            self.gpu.copy_to_device(self._create_mask(env_indices)),
            False,
            _select_kernel_outputs(out),
        )

    def put_problems(self, env_indices: Array, problems: ProblemBatch) -> None:
        """Copy a host batch to the rows `env_indices`, without starting episodes."""
        rows = np.full(self.size, kernels.NO_ROW, np.int64)
        rows[env_indices] = np.arange(len(env_indices))
        self.assign_problems(*self.gpu.copy_to_device((problems, rows)))

    def step(self, actions: Tensor, out: StepOutputs) -> None:
        """Enqueue one step of every environment. `actions` is a contiguous int64 tensor."""
        self._launch_step(actions, _select_kernel_outputs(out))
        self._has_fault.copy_(self._step_errors.any, non_blocking=True)

    def write_outputs(self, out: StepOutputs) -> None:
        """Write every environment's current outputs, without stepping or resetting."""
        self._launch_reset(self._empty_mask, True, _select_kernel_outputs(out))

    def write_machine_outputs(self, out: Any) -> None:
        """Write the reward machine arrays, which the kernels omit: bulk copies are faster."""
        out.rm_edges.copy_(self.env_states.edges)
        out.rm_literals.copy_(self.env_states.literals)
        out.rm_rewards.copy_(self.env_states.shaped_rewards)

    def write_features(self, out: StepOutputs, features: Tensor) -> None:
        """Fill `features` from `out`, on which `write_machine_outputs` must have been called."""
        self._launch_features(
            out.direction, out.image, out.rm_edges, out.rm_literals, out.rm_state, features
        )

    def raise_step_errors(self) -> None:
        """Raise any error from the steps completed so far. Synchronizes only if there is one."""
        if not self._has_fault:
            return
        _, actions, stepped_after_end = self.gpu.copy_to_host(self._step_errors)
        self.gpu.copy_into(self._step_errors, _create_empty_errors(self.size))
        self._has_fault.zero_()
        if actions.any():
            env = np.flatnonzero(actions)[0]
            raise ValueError(
                f"actions are 0 to {NUM_ACTIONS - 1}, got {actions[env]} for environment {env} "
                f"in an earlier step, which applied action {kernels.FALLBACK_ACTION} instead"
            )
        raise gym.error.ResetNeeded(
            f"environment {np.flatnonzero(stepped_after_end)[0]} was stepped after it had ended: "
            "reset it with options={'reset_mask': ...}"
        )

    def synchronize(self) -> None:
        """Wait for all enqueued steps, and raise any error that they recorded."""
        self._has_fault.copy_(self._step_errors.any)
        self.raise_step_errors()

    def copy_to_host(self) -> Engine:
        """Return a CPU engine with identical state."""
        self.synchronize()
        host = Engine(self.size, self.limits, self.rules, self._host_source)
        for array, host_copy in zip(
            _get_state_arrays(host), self.gpu.copy_to_host(_get_state_arrays(self)), strict=True
        ):
            array[:] = host_copy
        return host

    def copy_to_device(self, host: Engine) -> None:
        """Overwrite this engine's state with that of the CPU engine `host`."""
        self.gpu.copy_into(_get_state_arrays(self), _get_state_arrays(host))
        self.write_outputs(self.allocate_outputs())  # recomputes `ended`

    def allocate_outputs(self) -> StepOutputs:
        """Return uninitialized output tensors on the GPU."""
        layout = StepOutputs.get_layout(self.size, self.limits, self.rules.view_size)
        return StepOutputs._make(self.gpu.create_empty(*field) for field in layout)

    def _bind_source(self, source: ProblemSource) -> KernelLauncher:
        gpu, env_arrays = self.gpu, (self.problems, self.streams)
        if isinstance(source, PoolSource):
            return gpu.bind_kernel(
                kernels.sample_from_pool,
                self.size,
                *env_arrays,
                gpu.copy_to_device(source.problems),
            )
        if isinstance(source, RandomCaveSampler):
            return gpu.bind_kernel(kernels.sample_caves, self.size, *env_arrays, source.max_tiles)
        if not isinstance(source, SamplerSource):
            raise ValueError(
                "solvable_only=True runs the planner at each reset, which needs device='cpu'. On "
                "a GPU, give it problems= to choose from, or let LevelReplay screen the problems"
            )
        scratches = gpu.allocate_scratch(
            SamplerScratch.create_empty(self.limits, self.rules), self.size
        )
        return gpu.bind_kernel(
            kernels.sample_problems,
            self.size,
            *env_arrays,
            source.sampler_config,
            self.rules,
            scratches,
        )

    def _create_mask(self, env_indices: Array) -> Array:
        mask = np.zeros(self.size, np.bool_)
        mask[env_indices] = True
        return mask

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.gpu, self.copy_to_host(), self.autoresets), (self.ended,)

    def __setstate__(self, state: tuple[Tensor]) -> None:
        self.ended.copy_(*state)


def _get_episode_arrays(env_states: EnvStates) -> tuple[Any, ...]:
    """Return the arrays of `env_states` that are not shared with the problem batch."""
    return env_states.status, env_states.grids, env_states.distances, env_states.shaped_rewards


def _get_state_arrays(engine: Engine | CudaEngine) -> tuple[Any, ...]:
    return *engine.problems, *_get_episode_arrays(engine.env_states), engine.streams


def _create_empty_errors(size: int) -> StepErrors:
    return StepErrors(np.zeros(1, np.bool_), np.zeros(size, np.int64), np.zeros(size, np.bool_))


def _select_kernel_outputs(out: Any) -> KernelOutputs:
    outcome = out.reward, out.terminated, out.truncated, out.success
    return KernelOutputs(out.direction, out.image.flatten(1), out.rm_state, *outcome)
