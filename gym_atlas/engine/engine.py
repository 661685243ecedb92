"""`Engine`, the facade over the CPU kernels that single and vector environments share."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numba
import numpy as np

from gym_atlas.engine import cpu
from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.engine.sources import ProblemSource
from gym_atlas.engine.state import EngineConfig, EnvStates, StepOutputs
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.tasks.propositions import NAMES, NUM_PROPOSITIONS
from gym_atlas.utils.jit import Array, bind_kernel
from gym_atlas.utils.rng import create_streams


class Engine:
    """A batch of environments. The parameter `env_indices` is always an int64 array.

    Attributes:
        source: Supplies the problems of new episodes. A curriculum replaces it with itself.
        get_settings: Returns the keyword arguments that define the engine's original source.
        problems: Each environment's current problem, as it was at reset.
        env_states: Each environment's current state.
    """

    def __init__(
        self,
        size: int,
        limits: Limits,
        rules: EngineConfig,
        source: ProblemSource,
        threads: int = 1,
    ) -> None:
        self.size, self.limits, self.rules, self.threads = size, limits, rules, threads
        self.source = source
        self.get_settings: Callable[[], dict[str, str]] = getattr(source, "get_settings", dict)
        self.problems = ProblemBatch.create_empty(size, limits)
        self.env_states = EnvStates.from_problems(self.problems, limits, rules)
        self.streams = create_streams(range(size))
        self.env_indices = np.arange(size, dtype=np.int64)

    def seed(self, env_indices: Array, seeds: Iterable[int]) -> None:
        """Seed the random streams of `env_indices`, one seed each."""
        self.streams[env_indices] = create_streams(seeds)

    def reset_from_source(self, env_indices: Array, out: StepOutputs) -> None:
        """Start episodes on problems from the source, and write those rows of `out`."""
        self.source.fill_batch(self.problems, env_indices, self.streams)
        self._reset_envs(self.env_states, self.problems, env_indices, self.rules, out)

    def reset_to_problems(
        self, env_indices: Array, problems: ProblemBatch, out: StepOutputs
    ) -> None:
        """Start episodes on these problems, and write those rows of `out`."""
        self.problems.put(env_indices, problems)
        self._reset_envs(self.env_states, self.problems, env_indices, self.rules, out)

    def step(self, actions: Array, out: StepOutputs) -> int:
        """Apply `actions`, a contiguous int64 array. Return the number of episodes that ended."""
        if self.threads == 1:
            ended_count: int = self._step_all(self.env_states, actions, self.rules, out)
        else:
            ended_count = self._step_on_threads(actions, out)
        if ended_count == cpu.BAD_ACTION:
            env_index = np.flatnonzero((actions < 0) | (actions >= NUM_ACTIONS))[0]
            raise ValueError(
                f"actions are 0 to {NUM_ACTIONS - 1}, "
                f"got {actions[env_index]} for environment {env_index}"
            )
        return ended_count

    def write_outputs(self, out: StepOutputs) -> None:
        """Write every row of `out` without stepping."""
        cpu.write_all_outputs(self.env_states, self.rules, out)

    def evaluate_propositions(self, env_indices: Array) -> Array:
        """Return `(len(env_indices), 889)` booleans: column `n - 1` is proposition `n`."""
        truth_values = np.empty((len(env_indices), NUM_PROPOSITIONS), np.bool_)
        cpu.evaluate_labels(self.env_states, env_indices, self.rules, truth_values)
        return truth_values

    def get_labels(self, env_indices: Array) -> Sequence[frozenset[str]]:
        """Return the names of each environment's true propositions."""
        return [
            frozenset(NAMES[n] for n in np.flatnonzero(row))
            for row in self.evaluate_propositions(env_indices)
        ]

    def snapshot_problems(self, env_indices: Array) -> ProblemBatch:
        """Return each environment's task with the current state of its level."""
        batch = self.problems.take(env_indices)
        cpu.snapshot_levels(self.env_states, env_indices, self.rules, batch)
        return batch

    def _step_on_threads(self, actions: Array, out: StepOutputs) -> int:
        arguments = self.env_states, actions, self.rules, out, self.threads
        if (previous_num_threads := numba.get_num_threads()) == self.threads:
            return int(self._step_threaded(*arguments))
        try:
            numba.set_num_threads(self.threads)
            ended_count = int(self._step_threaded(*arguments))
            numba.set_num_threads(
                previous_num_threads
            )  # a `finally` block could itself be interrupted
        except BaseException:
            numba.set_num_threads(previous_num_threads)
            raise
        return ended_count

    # Each kernel is compiled, or loaded from the cache, when it is first used.

    @cached_property
    def step_single_env(self) -> Callable[..., Any]:
        """The kernel `cpu.step_single_env`, bound to this engine's argument types."""
        return bind_kernel(
            cpu.step_single_env, self.env_states, 0, self.rules, np.empty(0, np.uint8)
        )

    @cached_property
    def _reset_envs(self) -> Callable[..., Any]:
        arguments = (
            self.env_states,
            self.problems,
            self.env_indices,
            self.rules,
            self._create_example_outputs(),
        )
        return bind_kernel(cpu.reset_envs, *arguments)

    @cached_property
    def _step_all(self) -> Callable[..., Any]:
        return bind_kernel(
            cpu.step_all,
            self.env_states,
            self.env_indices,
            self.rules,
            self._create_example_outputs(),
        )

    @cached_property
    def _step_threaded(self) -> Callable[..., Any]:
        arguments = (
            self.env_states,
            self.env_indices,
            self.rules,
            self._create_example_outputs(),
            self.threads,
        )
        return bind_kernel(cpu.step_all_threaded, *arguments)

    def _create_example_outputs(self) -> StepOutputs:
        return StepOutputs.create_empty(0, self.limits, self.rules.view_size)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not hasattr(Engine, name)}
