"""The adapter for Tianshou. See `docs/libraries.md`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_atlas.utils import validation
from gym_atlas.utils.extras import explain_missing_module
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.adapters.manual_reset import ManualResetVectorEnv, get_successes
from gym_atlas.wrappers.adapters.unreported_steps import count_unreported_steps

with explain_missing_module("pip install tianshou"):
    from tianshou.data import Batch

import torch
from tianshou.env import BaseVectorEnv


class AtlasTianshouEnv(BaseVectorEnv):
    """Adapts a vector environment, with or without curriculum wrappers, to `BaseVectorEnv`.

    A sub-environment that is omitted from a step, as in `collect(n_episode=...)`, needs a reset
    before its next step. Tianshou's collector performs that reset.

    Args:
        envs: A Gymnasium vector environment on the CPU.
        infos: The info keys to forward, such as "is_success", "train" and "problem_id". Tianshou
            spends more time on one dict per sub-environment than on the rest of a step.

    Raises:
        ValueError: If `envs` uses same-step autoreset or `copy=False`, or does not support
            `reset_mask`.
    """

    def __init__(self, envs: Any, infos: Sequence[str] = ()) -> None:
        # The base class's constructor would start workers.
        self.envs, self._manual_envs = envs, ManualResetVectorEnv(envs)
        self._info_keys = [infos] if isinstance(infos, str) else list(infos)
        self.env_num, self.is_async, self.is_closed = envs.num_envs, False, False
        self._stepped_indices = self._resolve_indices(None)

    def reset(self, env_id: Any = None, **keywords: Any) -> tuple[Any, Array]:
        rows = self._resolve_indices(env_id)
        if count_unreported_steps(self._manual_envs.curriculum_wrapper) == 1 and env_id is None:
            self._manual_envs.mark_interrupted()  # between the last step and its `report_values`
        mask = None if env_id is None else self._create_mask(rows)
        observations, infos = self._manual_envs.reset(mask, **keywords)
        return _select_rows(observations, rows), self._build_infos(infos, rows)

    def step(self, action: Any, id: Any = None) -> Any:
        self._stepped_indices = rows = self._resolve_indices(id)
        idle = None if len(rows) == self.env_num else ~self._create_mask(rows)
        *outcome, infos = self._manual_envs.step(
            self._pad_rows("actions", np.asarray(action)), idle
        )
        if "is_success" in self._info_keys and (outcome[2] | outcome[3])[rows].any():
            validation.validate_choice("infos", "is_success", infos)
        return *(_select_rows(batch, rows) for batch in outcome), self._build_infos(infos, rows)

    def report_values(self, values: Any, rewards: Any = None) -> None:
        """Pass the last step's values to the curriculum.

        Args:
            values: One value for each sub-environment that took the step.
            rewards: One reward per value, in the critic's units. Defaults to those that `step`
                returned.

        Raises:
            ValueError: If `envs` has no curriculum wrapper, or a shape is wrong.
        """
        value_row = self._pad_rows("values", _to_numpy(values))[None]
        if rewards is not None:
            rewards = self._pad_rows("rewards", _to_numpy(rewards)).reshape(value_row.shape)
        self._manual_envs.report_values(value_row, rewards)

    def seed(self, seed: Any = None) -> list[Any]:
        """Seed the action space and reset with `seed`, as Tianshou's vector environments do.

        Args:
            seed: The seed for the vector environment's `reset`.

        Returns:
            A list with None for each sub-environment.
        """
        self._manual_envs.reset(seed=seed)
        self.envs.single_action_space.seed(np.ravel(seed).tolist()[0])
        return [None] * self.env_num

    def get_env_attr(self, key: str, id: Any = None) -> list[Any]:
        """Return an attribute of the vector environment, once per sub-environment in `id`.

        Args:
            key: The attribute's name.
            id: The sub-environment indices. None means all.
        """
        is_space = key in ("action_space", "observation_space")
        env, name = (self.envs, f"single_{key}") if is_space else (self.envs.unwrapped, key)
        return [getattr(env, name)] * len(self._resolve_indices(id))

    def set_env_attr(self, key: str, value: Any, id: Any = None) -> None:
        raise NotImplementedError(f"sub-environments have no separate attributes: set envs.{key}")

    def render(self) -> list[Any]:  # type: ignore[override]
        return list(self.envs.render() or [None] * self.env_num)

    def close(self) -> None:
        self.envs.close()
        self.is_closed = True

    def _resolve_indices(self, ids: Any) -> Array:
        return np.arange(self.env_num) if ids is None else np.atleast_1d(ids)

    def _create_mask(self, rows: Array) -> Array:
        mask = np.zeros(self.env_num, np.bool_)
        mask[rows] = True
        return mask

    def _build_infos(self, columns: dict[str, Any], rows: Array) -> Array:
        infos: list[dict[str, Any]] = [{} for _ in range(len(rows))]
        for key in self._info_keys:
            if key == "is_success":  # many environments report it only when an episode ends
                column = get_successes(columns, self.env_num)[0]
            else:
                column = columns[validation.validate_choice("infos", key, columns)]
            for info, value in zip(infos, column[rows].tolist(), strict=True):
                info[key] = value
        return np.fromiter(infos, object, len(rows))

    def _pad_rows(self, name: str, array: Array) -> Array:
        """Return a row for every sub-environment, with zeros for those omitted from the step."""
        if array.shape[:1] != self._stepped_indices.shape:
            raise ValueError(
                f"expected {name} for {len(self._stepped_indices)} sub-environments, "
                f"got shape {array.shape}"
            )
        padded = np.zeros((self.env_num, *array.shape[1:]), array.dtype)
        padded[self._stepped_indices] = array
        return padded


def _to_numpy(array: Any) -> Array:
    return torch.as_tensor(array).float().numpy(force=True)


def _select_rows(batch: Any, rows: Array) -> Any:
    return (Batch(batch) if isinstance(batch, dict) else batch)[rows]
