"""Adapts a native vector environment to Stable-Baselines3's `VecEnv`."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from gym_atlas.envs.base import NativeVectorEnv
from gym_atlas.point_mass.env import PointMassVectorEnv
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.adapters.gymnasium_wrappers import (
    patch_masked_resets,
    validate_output_format,
)
from gym_atlas.wrappers.adapters.manual_reset import ManualResetVectorEnv, validate_copies
from gym_atlas.wrappers.curriculum import VectorCurriculumWrapper
from gym_atlas.wrappers.inspection import iterate_wrappers, require_cpu_env

# These methods have the same effect whichever sub-environments `indices` selects.
_SHARED_METHODS = ("stats", "save", "load", "scout", "relabeled", "counterfactual")


class AtlasVecEnv(VecEnv):
    """Adapts a native vector environment to `VecEnv`, and records episodes as `Monitor` does.

    >>> env = AtlasVecEnv(Mutation(gym.make_vec("Atlas-MultiRoom-v0", num_envs=8)))
    >>> env.reset()["image"].shape, env.env_method("stats")[0]["episodes"]
    ((8, 5, 5, 3), 0)

    Args:
        envs: A native vector environment, with or without wrappers. If it has only curriculum
            wrappers, it is switched to same-step autoreset, which is faster.

    Attributes:
        vector: The `envs` argument.

    Raises:
        ValueError: If `envs` is not native, runs on a GPU, uses `copy=False`, or does not return
            NumPy arrays and a dict of infos.
    """

    def __init__(self, envs: Any) -> None:
        self._base_env: Any = getattr(envs, "unwrapped", envs)
        if not isinstance(self._base_env, NativeVectorEnv):
            raise ValueError(
                f"expected the native vector environment of gym.make_vec, got {envs!r}: "
                "for any other environment, use Stable-Baselines3's make_vec_env"
            )
        require_cpu_env(envs)
        self._option_name = (
            "context" if isinstance(self._base_env, PointMassVectorEnv) else "problem"
        )
        validate_copies(envs)
        validate_output_format(envs)
        patch_masked_resets(envs)
        self.vector, self._layers = envs, [*iterate_wrappers(envs), self._base_env]
        # Any other wrapper may have stored the autoreset mode.
        if all(isinstance(layer, VectorCurriculumWrapper) for layer in self._layers[:-1]):
            self._use_same_step()
        is_same_step = self._base_env.autoreset_mode is AutoresetMode.SAME_STEP
        self._manual_envs = None if is_same_step else ManualResetVectorEnv(envs)
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = envs.metadata
        self._returns, self._start_steps = (
            np.zeros(self.num_envs),
            np.zeros(self.num_envs, np.int64),
        )
        self._step_count, self._start_time = 0, time.time()

    def reset(self) -> Any:
        name = self._option_name
        requested = [
            validation.validate_options(options, [name]).get(name) for options in self._options
        ]
        problems = [problem for problem in requested if problem is not None]
        is_complete = len(problems) == self.num_envs
        observations, infos = (self._manual_envs or self.vector).reset(
            seed=self._seeds, options={f"{name}s": problems} if is_complete else None
        )
        if problems and not is_complete:
            mask = np.array([problem is not None for problem in requested])
            options = {"reset_mask": mask, f"{name}s": problems}
            observations, masked_infos = self.vector.reset(seed=self._seeds, options=options)
            infos = {
                key: masked_infos[key] if key[0] != "_" else column for key, column in infos.items()
            }
        self.reset_infos = _scatter_infos(infos, [{} for _ in range(self.num_envs)])
        self._returns[:], self._start_steps[:] = 0, self._step_count
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Array) -> None:
        self._actions = np.array(actions)  # an action wrapper may overwrite its argument

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, columns = self._step_and_reset()
        self._returns += rewards
        self._step_count += 1
        del columns["is_success"]  # after an autoreset, it describes the next episode
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [
            {"is_success": False, "TimeLimit.truncated": False} for _ in range(self.num_envs)
        ]
        if "final_obs" in columns:
            final_observations, successes = (
                columns.pop("final_obs"),
                columns.pop("final_info")["is_success"],
            )
            seconds = round(time.time() - self._start_time, 6)
            for env_index in dones.nonzero()[0].tolist():
                length = self._step_count - self._start_steps.item(env_index)
                infos[env_index] = {
                    "is_success": successes.item(env_index),
                    "TimeLimit.truncated": not terminated.item(env_index),
                    "terminal_observation": final_observations[env_index],
                    "episode": {"r": self._returns.item(env_index), "l": length, "t": seconds},
                }
                self._returns[env_index], self._start_steps[env_index] = 0, self._step_count
        return observations, rewards.astype(np.float32), dones, _scatter_infos(columns, infos)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return an attribute once for each sub-environment in `indices`.

        `problem` and `context` are per sub-environment. Any other attribute is read from the
        outermost layer that has it, and repeated.

        Args:
            attr_name: The attribute's name.
            indices: The sub-environment indices. None means all.
        """
        if attr_name == self._option_name:
            return self._select_items(getattr(self._base_env, f"{attr_name}s"), indices)
        return self._select_items(
            [getattr(self._find_layer_with(attr_name), attr_name)] * self.num_envs, indices
        )

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an existing attribute on the outermost layer that has it.

        Args:
            attr_name: The attribute's name.
            value: The new value.
            indices: None, or the indices of all sub-environments.

        Raises:
            ValueError: If `indices` omits a sub-environment.
            AttributeError: If no layer has the attribute.
        """
        self._require_all_indices(attr_name, indices)
        setattr(self._find_layer_with(attr_name), attr_name, value)

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **keywords: Any
    ) -> list[Any]:
        """Call a method once, on the outermost layer that has it.

        Args:
            method_name: The method's name.
            *arguments: Its positional arguments.
            indices: The sub-environment indices. None means all.
            **keywords: Its keyword arguments.

        Returns:
            The result, repeated for each sub-environment in `indices`. For `labels`, each
            sub-environment's own result.

        Raises:
            ValueError: If the method affects all sub-environments, and `indices` omits one.
        """
        method = getattr(self._find_layer_with(method_name), method_name)
        if method_name == "labels":
            return self._select_items(method(*arguments, **keywords), indices)
        if method_name not in _SHARED_METHODS:
            self._require_all_indices(method_name, indices)
        return self._select_items([method(*arguments, **keywords)] * self.num_envs, indices)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        is_wrapped = any(isinstance(layer, wrapper_class) for layer in self._layers[:-1])
        return self._select_items([is_wrapped or wrapper_class is Monitor] * self.num_envs, indices)

    def get_images(self) -> Sequence[Array | None]:
        return self.vector.render() if self.render_mode == "rgb_array" else [None] * self.num_envs

    def close(self) -> None:
        self.vector.close()

    def _step_and_reset(self) -> tuple[Any, ...]:
        """Step, and return the result in same-step autoreset format, in any autoreset mode."""
        if self._manual_envs is None:
            return self.vector.step(self._actions)  # type: ignore[no-any-return]
        observations, rewards, terminated, truncated, infos = self._manual_envs.step(self._actions)
        if (ended := terminated | truncated).any():
            indices = np.flatnonzero(ended).tolist()
            final_observations = {index: _get_row(observations, index) for index in indices}
            infos |= {
                "final_obs": final_observations,
                "final_info": {"is_success": infos["is_success"]},
            }
            observations = self._manual_envs.reset(ended)[0]
        return observations, rewards, terminated, truncated, infos

    def _use_same_step(self) -> None:
        self._base_env.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP
        for layer in self._layers:
            layer.autoreset_mode = AutoresetMode.SAME_STEP

    def _find_layer_with(self, name: str) -> Any:
        for layer in self._layers:
            if hasattr(layer, name):
                return layer
        raise AttributeError(f"{self.vector!r} has no attribute {name!r}")

    def _select_items(self, values: Sequence[Any], indices: VecEnvIndices) -> list[Any]:
        return [values[env_index] for env_index in self._get_indices(indices)]

    def _require_all_indices(self, name: str, indices: VecEnvIndices) -> None:
        if len(set(self._select_items(range(self.num_envs), indices))) < self.num_envs:
            raise ValueError(f"{name} acts on all sub-environments, got indices={indices!r}")


def _get_row(batch: Any, index: int) -> Any:
    if isinstance(batch, dict):
        return {key: _get_row(value, index) for key, value in batch.items() if key[0] != "_"}
    return batch[index]


def _scatter_infos(columns: dict[str, Any], infos: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Copy each row of a vector environment's infos to its sub-environment's dict."""
    for key, column in columns.items():
        if key[0] != "_" and isinstance(column, np.ndarray):
            mask = columns[f"_{key}"].tolist()
            for info, value, is_present in zip(infos, column.tolist(), mask, strict=True):
                if is_present:
                    info[key] = value
        elif isinstance(column, dict):  # such as the statistics of RecordEpisodeStatistics
            for index in np.flatnonzero(columns[f"_{key}"]).tolist():
                infos[index][key] = _get_row(column, index)
    return infos
