"""The driver for the CUDA vector environment, where a step cannot call the curriculum.

The GPU holds a queue of the tracker's prefetched draws, and a log of the steps. An exchange replays
the log into the tracker, which pops the same draws in the same order, and then uploads a new queue.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gym_atlas.cuda.kernels import FALLBACK_ACTION, NO_ROW
from gym_atlas.cuda.vector import CudaVectorEnv
from gym_atlas.engine.engine import Engine
from gym_atlas.engine.outcomes import NUM_OUTCOMES
from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.drivers.native import NativeDriver
from gym_atlas.wrappers.records import NO_ID
from gym_atlas.wrappers.spaces.atlas import to_problem_batch

_EXTRA_DRAW_COUNT = 64  # with few sub-environments, the reset count varies by more than `num_envs`


class _DeviceQueue(NamedTuple):
    problems: ProblemBatch
    ids: Tensor
    train: Tensor


class CudaDriver(NativeDriver):
    """Supplies the GPU with problems, and reports its episodes to the curriculum in batches.

    Attributes:
        repeats: The number of episodes that started while the device queue was empty. Each
            repeated its sub-environment's previous problem, and was scored on that problem.
    """

    core: CudaVectorEnv

    def __init__(self, env: Any, curriculum: Curriculum) -> None:
        super().__init__(env, curriculum)
        self.gpu = gpu = self.core.gpu
        log_shape = self.core.exchange_every, self.size
        self._began, self._ended = (
            gpu.create_zeros(log_shape, np.bool_),
            gpu.create_zeros(log_shape, np.bool_),
        )
        self._outcomes = gpu.create_empty((log_shape[0], NUM_OUTCOMES, self.size), np.float64)
        dtypes = {"actions": np.int64, "rewards": np.float32}
        self._step_buffers = {
            name: gpu.create_empty(log_shape, dtypes[name])
            for name in dtypes
            if name in self.tracker.step_arrays
        }
        self._logged_step_count = self._reset_count = self.repeats = 0
        self._is_device_current = (
            False  # whether the GPU's queue, ids and train flags match the tracker
        )

    def reset(self, seed: Any, options: Any) -> tuple[Any, dict[str, Any]]:
        self.synchronize_tracker()
        result = super().reset(seed, self.core.copy_options_to_host(options))
        self.reload_tracker_state()
        return result

    def start_episodes(
        self, env_indices: Array, seed: Any, options: Any
    ) -> tuple[Any, dict[str, Any]]:
        def fill_problems(_: Tensor) -> None:  # called only once the arguments have been accepted
            self.prepare_reset(env_indices, seed)
            draws = self.tracker.pop_draws(len(env_indices))
            self.core.engine.put_problems(env_indices, to_problem_batch(draws.problems))
            self.tracker.begin_episodes(env_indices, draws)

        with self._install_hooks(fill_problems):
            return self.env.reset(seed=seed, options=options)  # type: ignore[no-any-return]

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self.is_training and (
            not self._is_device_current or self._logged_step_count == self._get_exchange_interval()
        ):
            self.core._check_reset()
            self.exchange()
        return super().step(action)

    def get_episode_infos(self, mask: Array | None = None) -> dict[str, Any]:
        if mask is not None:
            return {
                key: self.gpu.copy_to_device(array)
                for key, array in super().get_episode_infos(mask).items()
            }
        all_true = torch.ones_like(self.core.engine.ended)
        if self.is_training:
            train, ids = self._train.clone(), self._ids.clone()
        else:
            train, ids = ~all_true, torch.full_like(all_true, NO_ID, dtype=torch.int64)
        return {
            "train": train,
            "_train": all_true,
            "problem_id": ids,
            "_problem_id": all_true.clone(),
        }

    def synchronize_tracker(self) -> None:
        self.core.synchronize()
        step_count, tracker, download = self._logged_step_count, self.tracker, self.gpu.copy_to_host
        began, ended = download((self._began[:step_count], self._ended[:step_count]))
        outcomes = download(self._outcomes[:step_count].mT[self._ended[:step_count]])
        step_arrays = {
            name: download(step_array[:step_count])
            for name, step_array in self._step_buffers.items()
        }
        if (actions := step_arrays.get("actions")) is not None:
            actions[(actions < 0) | (actions >= NUM_ACTIONS)] = FALLBACK_ACTION
        self._logged_step_count, self._is_device_current = 0, False

        for step in range(step_count):
            tracker.advance_step()
            env_indices = np.flatnonzero(ended[step])
            rows, outcomes = np.split(outcomes, [len(env_indices)])
            tracker.end_episodes(env_indices, rows.T.copy())
            reset_indices = np.flatnonzero(began[step])
            env_indices, repeat_indices = np.split(reset_indices, [tracker.prefetch_draws(0).size])
            tracker.begin_episodes(env_indices, tracker.pop_draws(len(env_indices)))
            repeat_indices = repeat_indices[tracker.ids[repeat_indices] != NO_ID]
            tracker.begin_episodes(repeat_indices, tracker.active_draws.take(repeat_indices))
            tracker.record_step(
                **{name: step_array[step] for name, step_array in step_arrays.items()}
            )
            self._reset_count += len(reset_indices)
            self.repeats += len(reset_indices) - len(env_indices)
        tracker.flush_episodes(force=True)

    def reload_tracker_state(self) -> None:
        if not (self.is_training and self.core._has_reset):
            return
        engine = self.core.engine
        growth_factor = 2 if self.tracker.step_count <= self.core.exchange_every else 1
        truncation_count = self.size * self.core.exchange_every // engine.rules.max_steps
        demand = max(growth_factor * self._reset_count, truncation_count)
        # Cover the same demand again, plus a simultaneous truncation of every episode.
        prefetch_count = demand + self.size + _EXTRA_DRAW_COUNT if engine.autoresets else 0
        draws, upload = self.tracker.prefetch_draws(prefetch_count), self.gpu.copy_to_device
        self._device_queue = upload(
            _DeviceQueue(to_problem_batch(draws.problems), draws.ids, draws.tickets["train"])  # type: ignore[arg-type]
        )
        self._ids, self._train = upload((self.tracker.ids, self.tracker.train))
        self._last_row = self.gpu.create_zeros((), np.int64) - 1
        self._reset_count, self._is_device_current = 0, True

    def exchange(self) -> None:
        self.synchronize_tracker()
        self.reload_tracker_state()

    def recover_from_interrupt(self) -> None:
        self._logged_step_count = self._reset_count = 0
        super().recover_from_interrupt()

    def report_values(self, values: Any, rewards: Any = None) -> None:
        self.synchronize_tracker()
        reports = [
            self.gpu.copy_to_host(report.float()) if isinstance(report, Tensor) else report
            for report in (values, rewards)
        ]
        super().report_values(*reports)
        self.reload_tracker_state()

    def to_env_device(self, array: Array) -> Any:
        return self.gpu.copy_to_device(array)

    def get_host_engine(self) -> Engine:
        return self.core.get_host_engine()

    def resume_from_engine(self, engine: Engine) -> None:
        self.core.engine.copy_to_device(engine)
        self._logged_step_count = self._reset_count = 0
        self.reload_tracker_state()

    def _step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self.tracker.check_reports(self._logged_step_count)
        with self._install_hooks(self._assign_problems, self._log_endings):
            result: tuple[Any, Any, Any, Any, dict[str, Any]] = self.env.step(actions)
        step_data = {"actions": actions, "rewards": result[1]}
        for name, step_array in self._step_buffers.items():
            step_array[self._logged_step_count].copy_(self.gpu.to_tensor(name, step_data[name]))
        self._logged_step_count += 1
        return result

    def _get_exchange_interval(self) -> int:
        """Return the maximum steps between exchanges, which starts a run as 1, 1, 2, 4, ..."""
        return min(max(self.tracker.step_count, 1), self.core.exchange_every)

    def _assign_problems(self, reset_mask: Tensor) -> None:
        """Assign the queue's next problems to the masked sub-environments, in index order."""
        problems, ids, train = self._device_queue
        self._began[self._logged_step_count].copy_(reset_mask)
        rows = self._last_row + reset_mask.cumsum(0)
        self._last_row, is_assigned = rows[-1], reset_mask & (rows < len(ids))
        rows = rows.masked_fill(~is_assigned, NO_ROW)
        self.core.engine.assign_problems(problems, rows)
        self._ids = torch.where(is_assigned, ids[rows], self._ids)
        self._train = torch.where(is_assigned, train[rows], self._train)

    def _log_endings(self, ended: Tensor) -> None:
        self._ended[self._logged_step_count].copy_(ended)
        self.core.engine.measure_outcomes(self._outcomes[self._logged_step_count])

    @contextmanager
    def _install_hooks(
        self,
        fill_problems: Callable[[Tensor], None],
        on_end: Callable[[Tensor], None] | None = None,
    ) -> Iterator[None]:
        core = self.core
        try:
            self.replace_source(core.engine, fill_problems)
            core.on_episodes_end = on_end
            yield
        finally:
            self.restore_source()
            core.on_episodes_end = None
