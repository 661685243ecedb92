"""The adapters' common layer: a vector environment whose caller resets the sub-environments."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from gym_atlas.envs.base import NativeVectorEnv
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.adapters import gymnasium_wrappers
from gym_atlas.wrappers.adapters.unreported_steps import (
    count_unreported_steps,
    discard_unreported_steps,
)
from gym_atlas.wrappers.base import CurriculumMixin, find_curriculum_wrapper
from gym_atlas.wrappers.inspection import require_cpu_env

_SUPPORTS_RESET_MASK = NativeVectorEnv | SyncVectorEnv | AsyncVectorEnv


class ManualResetVectorEnv:
    """Steps a Gymnasium vector environment without autoreset, and therefore without dummy steps.

    Both next-step and disabled autoreset are accepted: a sub-environment that is reset by mask as
    soon as its episode ends never reaches its autoreset step.

    Attributes:
        curriculum_wrapper: The curriculum wrapper at any depth of `envs`, or None.
    """

    def __init__(self, envs: Any) -> None:
        if not isinstance(envs, VectorEnv):
            raise ValueError(f"expected a vector environment from gym.make_vec, got {envs!r}")
        require_cpu_env(envs)
        mode = envs.metadata.get("autoreset_mode")
        if mode is AutoresetMode.SAME_STEP:
            raise ValueError(
                "the adapter resets the sub-environments itself: omit autoreset_mode='same_step'"
            )
        if not (isinstance(envs.unwrapped, _SUPPORTS_RESET_MASK) or mode is AutoresetMode.DISABLED):
            raise ValueError(
                f"envs must support reset_mask, got a {type(envs.unwrapped).__name__}: "
                "use gym.make_vec(..., vectorization_mode='sync') or 'async'"
            )
        validate_copies(envs)
        gymnasium_wrappers.validate_output_format(envs)
        gymnasium_wrappers.patch_masked_resets(envs)
        self.envs, self.size = envs, envs.num_envs
        self.curriculum_wrapper: CurriculumMixin | None = find_curriculum_wrapper(envs)
        self._ended = np.zeros(self.size, np.bool_)
        self._needs_reset = ~self._ended
        self._rewards: list[Array] = []
        self._is_interrupted = False

    def reset(
        self, mask: Array | None = None, *, seed: Any = None, options: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the sub-environments in `mask`, or all. The result has a row for every one."""
        if mask is None or (mask.all() and (seed is not None or self._is_interrupted)):
            mask = np.ones(self.size, np.bool_)
            if self._is_interrupted:
                discard_unreported_steps(self.curriculum_wrapper)
            self._is_interrupted = False
        else:  # also if every episode has just ended: wrappers keep their state across those
            options = {**(options or {}), "reset_mask": mask.copy()}
        result: tuple[Any, dict[str, Any]] = self.envs.reset(seed=seed, options=options)
        self._ended[mask] = self._needs_reset[mask] = False
        return result

    def step(self, actions: Array, idle: Array | None = None) -> tuple[Any, ...]:
        """Step. A sub-environment whose episode ends returns its final observation.

        Args:
            actions: One action per sub-environment.
            idle: A mask of sub-environments that the library excludes from this step. They are
                stepped anyway, so their rows are meaningless, their episodes are not scored, and
                they need a reset.

        Raises:
            ResetNeeded: If a sub-environment outside `idle` has not been reset since it ended.
        """
        blocked = self._needs_reset if idle is None else self._needs_reset & ~idle
        if blocked.any():
            raise gym.error.ResetNeeded(f"reset environment {blocked.argmax()} before stepping it")
        actions = np.array(actions)  # an action wrapper may overwrite its argument
        result: tuple[Any, ...]
        if idle is None:
            result = self.envs.step(actions)
        else:
            self._discard_idle_episodes(idle)
            with gymnasium_wrappers.exclude_from_statistics(self.envs, idle):
                result = self.envs.step(actions)
        self._ended = result[2] | result[3]
        self._needs_reset |= self._ended
        self._record_rewards(result[1])
        return result

    def truncate_episodes(self, mask: Array) -> None:
        """End the running episodes in `mask`, as a step limit in the library does."""
        if (running := mask & ~self._needs_reset).any():
            self.reset(running)

    def mark_interrupted(self) -> None:
        """Make the next full reset discard the steps whose values an interrupt has lost."""
        self._is_interrupted = True

    def get_unreported_rewards(self) -> Array:
        """Return the `(steps, envs)` rewards that `step` has returned since the last report."""
        start = len(self._rewards) - count_unreported_steps(self.curriculum_wrapper)
        return np.reshape(self._rewards[max(start, 0) :], (-1, self.size))

    def report_values(self, values: Any, rewards: Any = None) -> None:
        """Pass `(steps, envs)` values to the curriculum. `rewards` default to those of `step`."""
        if self.curriculum_wrapper is None:
            raise ValueError(
                "envs has no curriculum to receive values: wrap it in a curriculum wrapper"
            )
        if rewards is None and "values" in self.curriculum_wrapper.curriculum.needs:
            recorded = self.get_unreported_rewards()
            # If `values` has the wrong size, the curriculum wrapper raises the error.
            is_same_size = recorded.size == np.size(values)
            rewards = recorded.reshape(np.shape(values)) if is_same_size else recorded
        self.curriculum_wrapper.report_values(values, rewards)

    def _record_rewards(self, rewards: Array) -> None:
        wrapper = self.curriculum_wrapper
        if wrapper and wrapper.driver.is_training and (count := count_unreported_steps(wrapper)):
            self._rewards.append(np.array(rewards, np.float32))
            del self._rewards[:-count]

    def _discard_idle_episodes(self, idle: Array) -> None:
        if self._ended.any():
            self.reset(self._ended.copy())
        self._needs_reset |= idle
        if self.curriculum_wrapper is not None:
            self.curriculum_wrapper.driver.tracker.discard_episodes(np.flatnonzero(idle))


def validate_copies(envs: Any) -> None:
    """Raise ValueError if each step overwrites the arrays that the previous one returned."""
    if any(vars(envs.unwrapped).get(name) is False for name in ("copy", "_copy")):
        raise ValueError("the adapter retains the previous step's arrays: omit copy=False")


def get_successes(infos: dict[str, Any], size: int) -> tuple[Array, Array]:
    """Return each sub-environment's `is_success`, and the mask of those that reported it."""
    if "is_success" not in infos:
        return np.zeros(size, np.bool_), np.zeros(size, np.bool_)
    return infos["is_success"].astype(np.bool_), infos["_is_success"]
