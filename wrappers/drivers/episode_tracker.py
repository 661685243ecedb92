"""Matches steps, outcomes and delayed value estimates to the problems that were played."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from gym_atlas.storage.migrations import upgrade_step_arrays
from gym_atlas.storage.states import State, StateTable, dump_fields, parse_fields, validate_array
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array, kernel
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.drivers.outer_wrappers import find_reward_wrapper
from gym_atlas.wrappers.drivers.step_buffer import StepRingBuffer
from gym_atlas.wrappers.drivers.step_limits import StepLimitTracker
from gym_atlas.wrappers.records import (
    NO_ID,
    Draws,
    Episodes,
    concatenate_records,
    create_default_metadata,
)

MAX_UNREPORTED_STEPS = 20_000
UNREPORTED = np.nan

# Large vector environments and shared curricula batch their calls to the curriculum.
_MIN_ENVS_FOR_BATCHING, _ENVS_PER_BATCHED_EPISODE = 128, 8
_CAPACITY_CHECK_INTERVAL = 2**8  # steps; well under half of a step buffer's length

_LEARNER_REWARDS = "learner_rewards"  # a step buffer, created when `report_values` gets rewards

_ENDING_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("env", "start", "stop")),
        *((name, np.float64) for name in ("episode_return", "success", "progress")),
        ("terminated", np.bool_),
    ],
    align=True,
)

_STORED_ENV_ARRAYS: StateTable = {
    "ids": ("ids", validate_array),
    "train": ("train", validate_array),
    "is_scored": ("is_scored", validate_array),
    "starts": ("starts", validate_array),
}


class EpisodeTracker:
    """Tracks each sub-environment's episode, and reports finished episodes to the curriculum.

    Attributes:
        step_count: The steps so far. A driver calls `advance_step` before each step, and
            `record_step` after it.
        ids, train: The problem id and train flag of each sub-environment's latest episode.
        is_scored: A mask of the episodes in progress that will be reported to the curriculum.
        starts: The `step_count` at which each sub-environment's episode began.
        step_arrays: The names of the per-step arrays that are recorded.
        reward_wrapper: The name of an outer wrapper that changes rewards, if one was found.
        step_limits: Receives the episode lengths; None if no planner needs a limit.
    """

    def __init__(
        self,
        curriculum: Curriculum,
        size: int,
        action_space: gym.Space[Any],
        step_limits: StepLimitTracker | None = None,
    ) -> None:
        self.curriculum, self.size, self.step_limits = curriculum, size, step_limits
        example = curriculum.space.example
        problems = np.zeros((size, *example.shape[1:]), example.dtype)
        self.active_draws = Draws(problems, create_default_metadata(size))
        self.ids, self.train = np.full(size, NO_ID), np.ones(size, np.bool_)
        self.is_scored, self.starts = np.zeros(size, np.bool_), np.zeros(size, np.int64)
        self.step_count = self._reported_step_count = self._next_check_step = 0
        self._pending_episodes: list[tuple[Draws, Array]] = []
        self._pending_count = 0
        is_batched = size >= _MIN_ENVS_FOR_BATCHING or curriculum.is_shared
        self._batch_size = max(size // _ENVS_PER_BATCHED_EPISODE, 1) if is_batched else 1
        self._prefetched = curriculum.space.no_draws()

        dtypes = {"rewards": np.dtype(np.float32), "values": np.dtype(np.float32)}
        if "actions" in curriculum.needs:
            if not isinstance(action_space, gym.spaces.Discrete) or action_space.start:
                raise ValueError(f"only Discrete actions from 0 can be kept, got {action_space}")
            dtypes["actions"] = np.min_scalar_type(action_space.n)
        self.step_arrays = curriculum.needs | (
            {"rewards"} if "values" in curriculum.needs else set()
        )
        self._step_buffers = {
            name: StepRingBuffer(size, dtypes[name]) for name in dtypes if name in self.step_arrays
        }
        self._reward_scale = 1.0
        self.reward_wrapper: str | None = None
        self._actions, self._rewards = (
            self._step_buffers.get("actions"),
            self._step_buffers.get("rewards"),
        )
        self.records_steps = bool(self._step_buffers)

    def prefetch_draws(self, min_count: int) -> Draws:
        """Sample until the queue holds at least `min_count` draws, and return the queue."""
        if min_count > self._prefetched.size:
            self.curriculum.check_process()
            requested_count = max(min_count - self._prefetched.size, self._batch_size)
            draws = self.curriculum.sample(requested_count)
            if draws.size != requested_count:
                raise ValueError(
                    f"curriculum.sample({requested_count}) returned {draws.size} problems"
                )
            if draws.tickets.dtype != self._prefetched.tickets.dtype:
                raise ValueError(
                    "a curriculum's draws come from Draws.of, or from its space's draw"
                )
            self._prefetched = (
                Draws.join(self._prefetched, draws) if self._prefetched.size else draws
            )
        return self._prefetched

    def pop_draws(self, count: int) -> Draws:
        """Remove and return the next `count` draws of the queue."""
        prefetched = self.prefetch_draws(count)
        draws, self._prefetched = prefetched.cut(0, count), prefetched.cut(count)
        return draws

    def begin_episodes(self, env_indices: Array, draws: Draws) -> None:
        """Record that these sub-environments have started episodes on `draws`."""
        self.active_draws.put(env_indices, draws)
        _begin_episodes(
            env_indices,
            draws.tickets,
            self.ids,
            self.train,
            self.is_scored,
            self.starts,
            self.step_count,
        )

    def discard_episodes(self, env_indices: Array) -> None:
        """Mark the episodes of these sub-environments as not coming from the curriculum."""
        self.ids[env_indices], self.train[env_indices], self.is_scored[env_indices] = (
            NO_ID,
            True,
            False,
        )

    def advance_step(self) -> None:
        """Increment `step_count`, and periodically grow the step buffers."""
        if self.step_count >= self._next_check_step:
            self._ensure_capacity()
        self.step_count += 1

    def record_step(self, actions: Any = None, rewards: Any = None) -> None:
        """Store the current step's actions and rewards, if the curriculum needs them."""
        if self._actions is not None:
            self._actions.write_steps(self.step_count - 1, actions)
        if self._rewards is not None:
            self._rewards.write_steps(self.step_count - 1, rewards)

    def undo_advance_step(self) -> None:
        """Revert `advance_step` for a step that raised, unless an episode ended or began in it."""
        stops = (endings["stop"].max() for _, endings in self._pending_episodes)
        if max([self.starts.max(), *stops]) < self.step_count:
            self.step_count -= 1

    def record_truncation(self, env_indices: Array) -> None:
        """Report to `step_limits` that these sub-environments are being reset in mid-episode."""
        if self.step_limits is not None:
            lengths = np.where(self.is_scored, self.step_count - self.starts, 0)
            ended_lengths = (
                (endings["stop"] - endings["start"]).max() for _, endings in self._pending_episodes
            )
            self.step_limits.record_length(int(max([lengths.max(), *ended_lengths])))
            if length := int(lengths[env_indices].max()):
                self.step_limits.record_truncation(length)

    def end_episodes(self, env_indices: Array, outcomes: Array) -> None:
        """Queue the finished episodes of these sub-environments for the curriculum.

        Args:
            env_indices: The sub-environments, of shape `(n,)`.
            outcomes: Of shape `(4, n)`: returns, successes, progress and terminations. Successes
                and progress may be `UNREPORTED`.
        """
        endings = np.empty(len(env_indices), _ENDING_DTYPE)
        if count := _write_endings(
            env_indices, outcomes, self.starts, self.is_scored, self.step_count, endings
        ):
            self._pending_episodes.append(
                (self.active_draws.take(endings["env"][:count]), endings[:count])
            )
            self._pending_count += count

    def flush_episodes(self, force: bool = False) -> None:
        """Report a full batch of episodes, or any with `force`, unless they still need values."""
        is_batch_ready = self._pending_count >= (1 if force else self._batch_size)
        if is_batch_ready and "values" not in self._step_buffers:
            self._update_curriculum()

    def report_values(self, values: Any, rewards: Any = None) -> None:
        """Store the values, and optionally the learner's rewards, of the unreported steps."""
        values = self._validate_report("values", values)
        rewards = None if rewards is None else self._validate_report("rewards", rewards)
        if "values" in self._step_buffers:
            steps = np.arange(self._reported_step_count, self.step_count)
            self._step_buffers["values"].write_steps(steps, values)
            self._record_learner_rewards(steps, rewards)
            if self._pending_episodes:
                self._update_curriculum()
        self._reported_step_count = self.step_count

    def _record_learner_rewards(self, steps: Array, rewards: Array | None) -> None:
        env_reward_buffer = self._step_buffers["rewards"]
        if _LEARNER_REWARDS not in self._step_buffers:
            if rewards is None:
                return
            self._step_buffers[_LEARNER_REWARDS] = copy.deepcopy(env_reward_buffer)
        env_rewards = env_reward_buffer.read_steps(steps).astype(np.float64)
        rewards = env_rewards if rewards is None else rewards
        self._step_buffers[_LEARNER_REWARDS].write_steps(steps, rewards)
        if sum_of_squares := np.vdot(env_rewards, env_rewards):  # a least-squares fit
            self._reward_scale = float(np.vdot(env_rewards, rewards) / sum_of_squares)

    def _validate_report(self, name: str, report: Any) -> Array:
        """Return `report` as finite float32 `(unreported steps, size)`, or raise ValueError."""
        step_count = self.step_count - self._reported_step_count
        array = np.asarray(report, np.float32)
        shapes = [(step_count, self.size), (step_count, self.size, 1)]
        if step_count == 1 or self.size == 1:
            shapes += [(step_count * self.size,), (step_count * self.size, 1)]
        if step_count == self.size == 1:
            shapes.append(())
        if array.shape not in shapes:
            raise ValueError(
                f"{name} must have the shape {shapes[0]}, a row for each step since the last "
                f"report or seeded reset, other than those under eval(), got {array.shape}"
            )
        if not np.isfinite(array).all():
            raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}")
        return array.reshape(step_count, self.size)

    def check_reports(self, untracked_step_count: int = 0) -> None:
        """Raise RuntimeError if values are overdue, including steps not yet in `step_count`."""
        unreported_count = self.step_count + untracked_step_count - self._reported_step_count
        if "values" in self._step_buffers and unreported_count >= MAX_UNREPORTED_STEPS:
            raise RuntimeError(
                f"this curriculum's score needs the agent's values, and none have come for "
                f"{unreported_count:,} steps: call report_values after each rollout"
            )

    def start_new_run(self) -> None:
        """Clear the prefetched draws, pending episodes and unreported steps, for a seeded reset."""
        self._prefetched = self._prefetched.cut(0, 0)
        self._pending_episodes, self._pending_count, self._reported_step_count = (
            [],
            0,
            self.step_count,
        )
        self._next_check_step = self.step_count

    def state(self) -> State:
        """Return the tracker's state, for `restore`."""
        steps, (pending_draws, endings) = (
            np.arange(self._find_oldest_step(), self.step_count),
            self._concatenate_pending(),
        )
        return {
            "playing": self.active_draws.take(np.flatnonzero(self.is_scored))._asdict(),
            "envs": dump_fields(self, _STORED_ENV_ARRAYS),
            "waiting": pending_draws._asdict() | {"endings": endings},
            "ahead": self._prefetched._asdict(),
            "counts": [self.step_count, self._reported_step_count],
            "reward_scale": self._reward_scale,
            "tapes": {
                name: buffer.read_steps(steps) for name, buffer in self._step_buffers.items()
            },
        }

    def restore(self, state: State) -> None:
        """Load the result of `state` into a new tracker."""
        space, needs = self.curriculum.space, self.curriculum.needs
        for name, saved in parse_fields(self, _STORED_ENV_ARRAYS, state["envs"]).items():
            if len(saved) != self.size:
                raise ValueError(f"saved with {len(saved)} environments, not {self.size}")
            setattr(self, name, saved)
        self.active_draws.put(np.flatnonzero(self.is_scored), space.restored(state["playing"]))
        self._prefetched = space.restored(state["ahead"])
        self.step_count, self._reported_step_count = map(int, state["counts"])

        pending_draws = space.restored(state["waiting"])
        endings = validate_array(np.empty(0, _ENDING_DTYPE), state["waiting"]["endings"], "endings")
        is_valid = (endings["env"] >= 0) & (endings["env"] < self.size)
        is_valid &= (endings["start"] < endings["stop"]) & (endings["stop"] <= self.step_count)
        if len(endings) != pending_draws.size or not is_valid.all():
            raise ValueError(
                f"expected {pending_draws.size} saved episode endings, each with "
                f"0 <= env < {self.size} and start < stop <= {self.step_count}, got {endings!r}"
            )
        if pending_draws.size:
            self._pending_episodes, self._pending_count = (
                [(pending_draws, endings)],
                pending_draws.size,
            )

        oldest_step = self._find_oldest_step()
        saved_step_arrays = upgrade_step_arrays(state.get("tapes", {}), needs, endings, oldest_step)
        self._reward_scale = validation.validate_number(
            "reward_scale", float(state.get("reward_scale", 1))
        )
        if "values" in self._step_buffers and _LEARNER_REWARDS in saved_step_arrays:
            self._step_buffers[_LEARNER_REWARDS] = StepRingBuffer(self.size, np.dtype(np.float32))
        for name, buffer in self._step_buffers.items():
            rows = validate_array(buffer.read_steps(np.arange(0)), saved_step_arrays[name], name)
            if len(rows) != self.step_count - oldest_step:
                raise ValueError(
                    f"the saved {name} must have {self.step_count - oldest_step} steps to cover "
                    f"the episodes in progress, got {len(rows)}"
                )
            buffer.ensure_capacity(oldest_step, self.step_count)
            buffer.write_steps(np.arange(oldest_step, self.step_count), rows)

    def _update_curriculum(self) -> None:
        draws, endings = self._concatenate_pending()
        env_indices, starts = endings["env"].copy(), endings["start"].copy()
        lengths = endings["stop"] - starts
        step_arrays: dict[str, Any] = {
            name: buffer.gather_episodes(env_indices, starts, lengths)
            for name, buffer in self._step_buffers.items()
        }
        if "rewards" in step_arrays:
            step_arrays["env_rewards"] = step_arrays["rewards"]
            step_arrays["rewards"] = step_arrays.pop(_LEARNER_REWARDS, step_arrays["rewards"])
        if "values" in step_arrays:
            totals = step_arrays["env_rewards"].sum(1, dtype=np.float64)
            is_unshaped = np.isclose(totals, endings["episode_return"])  # rewards are float32
            step_arrays["shaping_returns"] = ~is_unshaped * (totals - endings["episode_return"])
        optional_outcomes = (
            _fill_unreported(endings["success"]),
            _fill_unreported(endings["progress"]),
        )
        outcomes = endings["episode_return"], lengths, *optional_outcomes, endings["terminated"]
        if self.step_limits is not None:
            self.step_limits.record_length(int(lengths.max()))
        self.curriculum.update(
            Episodes(draws, *outcomes, reward_scale=self._reward_scale, **step_arrays)
        )
        # Cleared last, so that an exception in the score function loses no episodes.
        self._pending_episodes, self._pending_count = [], 0

    def _concatenate_pending(self) -> tuple[Draws, Array]:
        if len(self._pending_episodes) == 1:
            return self._pending_episodes[0]
        empty_batch = self.curriculum.space.no_draws(), np.empty(0, _ENDING_DTYPE)
        draws, endings = zip(empty_batch, *self._pending_episodes, strict=True)
        return Draws.join(*draws), concatenate_records(endings)

    def _find_oldest_step(self) -> int:
        """Return the first step that is still to be scored."""
        starts = [endings["start"].min() for _, endings in self._pending_episodes]
        return int(min([self.starts[self.is_scored].min(initial=self.step_count), *starts]))

    def _ensure_capacity(self) -> None:
        self.check_reports()
        if "values" in self._step_buffers:  # `load` is followed by a step, and not by a reset
            self.reward_wrapper = find_reward_wrapper() or self.reward_wrapper
        if self._step_buffers:
            oldest_step = self._find_oldest_step()
            for buffer in self._step_buffers.values():
                buffer.ensure_capacity(oldest_step, self.step_count)
        self._next_check_step = self.step_count + _CAPACITY_CHECK_INTERVAL


def _fill_unreported(values: Array) -> Array | None:
    """Replace `UNREPORTED` entries with 0, or return None if all are unreported."""
    is_unreported = np.isnan(values)
    return None if is_unreported.all() else np.where(is_unreported, 0, values)


@kernel
def _begin_episodes(
    env_indices: Array,
    metadata: Array,
    ids: Array,
    train: Array,
    is_scored: Array,
    starts: Array,
    step_count: int,
) -> None:
    for row, env_index in enumerate(env_indices):
        ids[env_index], train[env_index] = metadata[row].id, metadata[row].train
        is_scored[env_index], starts[env_index] = metadata[row].id != NO_ID, step_count


@kernel
def _write_endings(
    env_indices: Array,
    outcomes: Array,
    starts: Array,
    is_scored: Array,
    step_count: int,
    endings: Array,
) -> int:
    """Write an ending for each scored episode that has taken a step, and return the count."""
    count = 0
    for column, env_index in enumerate(env_indices):
        if is_scored[env_index] and starts[env_index] < step_count:
            ending, count = endings[count], count + 1
            ending.env, ending.start, ending.stop = env_index, starts[env_index], step_count
            ending.episode_return, ending.success = outcomes[:2, column]
            ending.progress, ending.terminated = outcomes[2:, column]
        is_scored[env_index] = False
    return count
