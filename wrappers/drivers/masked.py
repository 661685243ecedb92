"""The driver for Gymnasium's `SyncVectorEnv` and `AsyncVectorEnv`."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from gym_atlas.envs import arguments
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.drivers.episode_tracker import UNREPORTED
from gym_atlas.wrappers.drivers.interception import (
    OPTIONS_BY_INDEX,
    DriverActivity,
    install_interceptors,
    set_autoreset_skipping,
)
from gym_atlas.wrappers.drivers.vector import VectorDriver
from gym_atlas.wrappers.spaces import ProblemSpace, SamplerSpace


class MaskedDriver(VectorDriver):
    """Replaces autoreset with a `reset_mask` reset that passes the curriculum's problems."""

    def __init__(self, env: Any, curriculum: Curriculum) -> None:
        self._check_vector(env.unwrapped, curriculum.space)
        if env is not env.unwrapped:
            raise ValueError(
                f"put {type(env).__name__} outside the curriculum wrapper, which resets single "
                "sub-environments: a vector wrapper would treat that as a reset of all of them"
            )
        super().__init__(env, curriculum)
        self._rng = np.random.default_rng()  # for the problems of a SamplerSpace
        self._returns, self._has_ended = np.zeros(self.size), np.zeros(self.size, np.bool_)
        self._last_infos: dict[str, Any] = {}
        self._is_intercepted = isinstance(env, SyncVectorEnv | AsyncVectorEnv)
        self._activity = install_interceptors(env) if self._is_intercepted else DriverActivity()

    def set_training(self, is_training: bool) -> None:
        super().set_training(is_training)
        if self._is_intercepted:
            set_autoreset_skipping(self.env, is_training)

    def _check_vector(self, base_env: Any, space: ProblemSpace) -> None:
        if not isinstance(base_env, SyncVectorEnv | AsyncVectorEnv):
            raise ValueError(
                "a curriculum has to reset single sub-environments, which "
                f"{type(base_env).__name__} is not known to support: use "
                "gym.make_vec(..., vectorization_mode='sync') or 'async'"
            )

    def start_episodes(
        self, env_indices: Array, seed: Any, options: Any
    ) -> tuple[Any, dict[str, Any]]:
        seeds_by_index = arguments.parse_seeds(seed, env_indices, self.size)
        self.prepare_reset(env_indices, seed)
        if seeds_by_index:
            self._rng = np.random.default_rng(list(seeds_by_index.values()))
        return self._reset_sub_environments(env_indices, seeds_by_index, options or {})

    def _reset_sub_environments(
        self, env_indices: Array, seeds_by_index: dict[int, int], options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        draws = self.tracker.pop_draws(len(env_indices))
        result = self._reset_with_problems(
            draws.problems.copy(), env_indices, seeds_by_index, options
        )
        self.tracker.begin_episodes(env_indices, draws)
        self.record_reset(env_indices)
        return result

    def _reset_with_problems(
        self,
        problems: Array,
        env_indices: Array,
        seeds_by_index: dict[int, int],
        options: dict[str, Any],
    ) -> tuple[Any, dict[str, Any]]:
        """Reset these sub-environments on `problems`, in one call."""
        seeds = [seeds_by_index.get(env_index) for env_index in range(self.size)]
        options_by_index = {}
        for env_index, problem in zip(env_indices.tolist(), problems, strict=True):
            reset_arguments = self._get_reset_arguments(problem)
            seeds[env_index] = reset_arguments.get("seed", seeds[env_index])
            options_by_index[env_index] = reset_arguments.get("options") or {}
        options = options | {OPTIONS_BY_INDEX: options_by_index}
        options["reset_mask"] = self._make_mask(env_indices)
        return self.env.reset(seed=seeds, options=options)  # type: ignore[no-any-return]

    def _make_mask(self, env_indices: Array) -> Array:
        mask = np.zeros(self.size, np.bool_)
        mask[env_indices] = True
        return mask

    def _get_reset_arguments(self, problem: Any) -> dict[str, Any]:
        space = self.tracker.curriculum.space
        if isinstance(space, SamplerSpace):
            return {"options": {"problem": space.problem(problem, self._rng)}}
        return space.reset_arguments(problem)

    def record_reset(self, env_indices: Array) -> None:
        self._returns[env_indices], self._has_ended[env_indices] = 0, False

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        episode_infos, tracker = self.get_episode_infos(), self.tracker
        try:
            self._activity.is_stepping = True
            observations, rewards, terminated, truncated, infos = self.env.step(action)
        finally:
            self._activity.is_stepping = False
        reset_mask, self._has_ended = self._has_ended, terminated | truncated
        if self.is_training:
            tracker.advance_step()
            tracker.record_step(action, rewards)
            self._returns += rewards
            self._last_infos = infos
            if self._has_ended.any():
                ended_indices = np.flatnonzero(self._has_ended)
                self.end_episodes(ended_indices, rewards, terminated)
                tracker.flush_episodes()
            if self.env.autoreset_mode is AutoresetMode.SAME_STEP:
                reset_mask = self._has_ended
            if reset_mask.any():
                observations, new_infos = self._reset_sub_environments(
                    np.flatnonzero(reset_mask), {}, {}
                )
                _merge_infos(infos, new_infos)
        return observations, rewards, terminated, truncated, infos | episode_infos

    def end_episodes(
        self, env_indices: Array, rewards: Array | None = None, terminated: Any = False
    ) -> None:
        terminated = np.broadcast_to(terminated, self.size)
        if self.config is not None:
            outcomes = list(np.array(self.env.call("get_outcome"))[env_indices].T)
        else:
            env_indices = env_indices[self.tracker.starts[env_indices] < self.tracker.step_count]
            successes = [
                self.success_rule.evaluate_episode(
                    self._returns[env_index],
                    0.0 if rewards is None else rewards[env_index],
                    terminated[env_index],
                    _get_info(self._last_infos, env_index),
                )
                for env_index in env_indices.tolist()
            ]
            outcomes = [
                self._returns[env_indices],
                successes,
                np.full(len(env_indices), UNREPORTED),
            ]
        self.tracker.end_episodes(
            env_indices, np.array([*outcomes, terminated[env_indices]], np.float64)
        )


def _get_info(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """Return one sub-environment's info from the last step of its episode."""
    info = {
        key: _get_info(value, index) if isinstance(value, dict) else value[index]
        for key, value in infos.items()
        if f"_{key}" in infos and infos[f"_{key}"][index]
    }
    return dict(info.get("final_info", info))


def _merge_infos(infos: dict[str, Any], new_infos: dict[str, Any]) -> None:
    """Overwrite `infos` in place with the entries that the masks of `new_infos` select."""
    for key, value in new_infos.items():
        mask = new_infos.get(f"_{key}")
        if mask is None:
            continue
        if key not in infos:
            infos[key], infos[f"_{key}"] = value, mask
            continue
        if isinstance(value, dict):
            _merge_infos(infos[key], value)
        else:
            infos[key][mask] = value[mask]
        infos[f"_{key}"] = infos[f"_{key}"] | mask
