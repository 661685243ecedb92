"""The reset and autoreset logic that the environments of all domains share."""

from collections.abc import Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gym_atlas.envs import arguments
from gym_atlas.envs.display import BaseRenderer
from gym_atlas.envs.spaces import make_batched_space
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array


class ResetCheckMixin:
    """Rejects calls that precede the first reset."""

    _has_reset = False

    def _check_reset(self) -> None:
        if not self._has_reset:
            raise gym.error.ResetNeeded("call reset() first")


class NativeVectorEnv(ResetCheckMixin, VectorEnv[Any, Any, Any]):
    """The base class of the vector environments that step their batch in one kernel call.

    Each subclass implements all of `step`, where a call to a hook would be a measurable cost.
    """

    _problem_options: tuple[str, str]  # the reset options for one row each, and for a shared row
    _renderer: BaseRenderer

    def __init__(self, num_envs: int, autoreset_mode: AutoresetMode | str) -> None:
        self.num_envs = validation.validate_integer("num_envs", num_envs, 1)
        self.autoreset_mode = arguments.parse_autoreset_mode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Start new episodes.

        Args:
            seed: An integer, which seeds sub-environment `i` with `seed + i`; or a sequence with
                a seed or None per sub-environment.
            options: `"reset_mask"` selects the sub-environments to reset. `"problems"` has one
                problem per sub-environment, and `"problem"` is shared by all; both apply to this
                episode only. PointMass names them `"contexts"` and `"context"`.

        Returns:
            The observations, with a leading axis of length `num_envs`, and the info dict.

        Raises:
            ValueError: If a seed or an option is invalid, or a problem exceeds the size limits.
            ResetNeeded: If the first reset does not include every sub-environment.
        """
        plural, singular = self._problem_options
        reset_options = validation.validate_options(options, ["reset_mask", plural, singular])
        mask = arguments.parse_reset_mask(reset_options, self.num_envs)
        if not self._has_reset and not mask.all():
            raise gym.error.ResetNeeded("reset every environment once before using reset_mask")
        (env_indices,) = mask.nonzero()
        seeds = arguments.parse_seeds(seed, env_indices, self.num_envs)
        shared, per_env = reset_options.get(singular), reset_options.get(plural)
        if shared is not None and per_env is not None:
            raise ValueError(f"give the option {singular!r} or {plural!r}, got both")
        problems = self._parse_problems(shared, per_env, env_indices)

        if seed is not None and np.ndim(seed) == 0:  # type: ignore[arg-type]
            super().reset(seed=validation.validate_seed(seed))
        observations = self._reset_envs(mask, env_indices, seeds, problems)
        return observations, {"is_success": np.zeros_like(mask), "_is_success": mask}

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_renderer"):  # older Gymnasium versions close even if `__init__` raised
            self._renderer.close()

    def _parse_problems(self, shared: Any, per_env: Any, env_indices: Array) -> Any:
        """Return the validated `problems` for `_reset_envs`, without modifying any state."""
        raise NotImplementedError

    def _reset_envs(
        self, mask: Array, env_indices: Array, seeds: dict[int, int], problems: Any
    ) -> Any:
        """Seed and reset `env_indices`, set `_has_reset`, and return all observations."""
        raise NotImplementedError

    def _set_spaces(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = make_batched_space(observation_space, self.num_envs)
        self.action_space = make_batched_space(action_space, self.num_envs)

    def _raise_episode_ended(self, env_index: int) -> NoReturn:
        raise gym.error.ResetNeeded(
            f"environment {env_index} has ended: reset it with options={{'reset_mask': ...}}"
        )

    def _add_final_infos(
        self, infos: dict[str, Any], mask: Array, ended: Array, observations: Any, successes: Array
    ) -> None:
        """Add the keys of same-step autoreset. `observations` has one item per index in `ended`."""
        final_observations = np.empty(self.num_envs, object)
        final_observations[ended] = np.fromiter(observations, object, len(ended))
        infos["final_obs"], infos["_final_obs"] = final_observations, mask
        infos["final_info"] = {"is_success": successes, "_is_success": mask.copy()}
        infos["_final_info"] = mask.copy()
