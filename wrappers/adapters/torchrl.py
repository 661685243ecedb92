"""The adapter for TorchRL. See `docs/libraries.md`."""

import traceback
from typing import Any

import numpy as np

from gym_atlas.utils import validation
from gym_atlas.utils.extras import explain_missing_module
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.adapters.manual_reset import ManualResetVectorEnv, get_successes
from gym_atlas.wrappers.adapters.unreported_steps import count_unreported_steps
from gym_atlas.wrappers.inspection import get_atlas_config, get_context_box

with explain_missing_module("pip install torchrl"):
    from torchrl.data import Categorical, Composite, Unbounded  # type: ignore[import-untyped]

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.envs import EnvBase, TransformedEnv  # type: ignore[import-untyped]
from torchrl.envs.libs.gym import _gym_to_torchrl_spec_transform  # type: ignore[import-untyped]

_CPU = torch.device("cpu")
_DONE_KEYS = ("done", "terminated", "truncated")


class AtlasTorchRLEnv(EnvBase):  # type: ignore[misc]
    """Adapts a vector environment, with or without curriculum wrappers, to a batched `EnvBase`.

    In addition to the observations, its output has the keys `is_success` and, under a curriculum,
    `train` and `problem_id`. For a third-party environment, `has_is_success` is true where the
    environment reported `is_success`. Actions and other `Discrete` spaces are indices, not one-hot.

    Args:
        envs: A Gymnasium vector environment on the CPU.

    Raises:
        ValueError: If `envs` uses same-step autoreset or `copy=False`, or does not support
            `reset_mask`.
    """

    def __init__(self, envs: Any) -> None:
        manual_envs = ManualResetVectorEnv(envs)
        super().__init__(device=_CPU, batch_size=[manual_envs.size])
        self.envs, self._manual_envs = envs, manual_envs
        self._seed: int | None = None
        self._reward_transform: str | None = None

        flag_spec = Categorical(2, (manual_envs.size, 1), dtype=torch.bool)
        curriculum_specs = {
            "train": flag_spec,
            "problem_id": Unbounded(flag_spec.shape, dtype=torch.int64),
        }
        infos = {} if manual_envs.curriculum_wrapper is None else curriculum_specs
        self._info_keys = list(infos)
        self._success_keys = ["is_success"]
        if get_atlas_config(envs) is None and get_context_box(envs) is None:
            self._success_keys.append("has_is_success")
        infos = dict.fromkeys(self._success_keys, flag_spec) | infos
        observations = _to_mapping(self._convert_space(envs.single_observation_space), Composite)
        self.observation_spec = Composite({**observations, **infos}, shape=self.batch_size)
        self.action_spec = self._convert_space(envs.single_action_space)
        self.reward_spec = Unbounded(flag_spec.shape)
        self.done_spec = Composite(dict.fromkeys(_DONE_KEYS, flag_spec), shape=self.batch_size)

    def report_values(self, values: torch.Tensor, rewards: torch.Tensor | None = None) -> None:
        """Pass the values of the steps since the last call to the curriculum.

        Args:
            values: The critic's values, of shape `(num_envs, steps, 1)`.
            rewards: `batch["next", "reward"]`, the rewards that the critic is trained on. Defaults
                to this environment's rewards.

        Raises:
            ValueError: If `envs` has no curriculum wrapper, a shape is wrong, or `rewards` is None
                and a transform changes the rewards.
        """
        wrapper = self._manual_envs.curriculum_wrapper
        if rewards is None and self._reward_transform and count_unreported_steps(wrapper):
            raise ValueError(
                f"rewards is required, since {self._reward_transform} changes them: call "
                'report_values(batch["state_value"], rewards=batch["next", "reward"])'
            )
        value_rows = self._to_step_rows("values", values)
        reward_rows = None if rewards is None else self._to_step_rows("rewards", rewards)
        self._manual_envs.report_values(value_rows, reward_rows)

    def maybe_reset(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Reset like the base class, but faster: a masked reset's rows need no merging.

        Args:
            tensordict: The current data, whose `done` entry selects the sub-environments to reset.

        Returns:
            The data after the reset, or `tensordict` if no episode has ended.
        """
        done = _get_mask(tensordict, "done")
        if done is None or not done.any():
            return tensordict
        if done.all():
            return super().maybe_reset(tensordict)  # type: ignore[no-any-return]
        reset_data = self._reset_envs(done)
        extra_data = tensordict.exclude(
            *reset_data.keys()
        )  # such as hidden states, zeroed on reset
        if not extra_data.is_empty():
            is_running = torch.from_numpy(~done).to(self.device)
            reset_data.update(extra_data.where(is_running, extra_data.empty(), pad=0))
        return reset_data

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.envs.close()
        super().close(raise_if_closed=raise_if_closed)

    def _set_seed(self, seed: int | None) -> None:
        """Store the seed for the next unmasked `reset()`."""
        self._seed = None if seed is None else validation.validate_seed(seed)

    def _reset(self, tensordict: TensorDictBase | None, **keywords: Any) -> TensorDictBase:
        mask = _get_mask(tensordict, "_reset")
        if mask is None:  # an all-true mask must not use the seed, which starts a new run
            keywords, self._seed = {"seed": self._seed} | keywords, None
            self._reward_transform = _find_reward_transform()
        return self._reset_envs(mask, **keywords)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        try:
            return self._step_envs(tensordict)
        except KeyboardInterrupt:
            self._manual_envs.mark_interrupted()
            raise

    def _step_envs(self, tensordict: TensorDictBase) -> TensorDictBase:
        is_active = _get_mask(tensordict, "_step")  # as in `rollout(break_when_all_done=True)`
        if is_active is not None:  # a transform, such as StepCounter, may have ended the others
            self._manual_envs.truncate_episodes(~is_active)
        observations, rewards, terminated, truncated, infos = self._manual_envs.step(
            tensordict.get("action").numpy(force=True), None if is_active is None else ~is_active
        )
        outcome = {"done": terminated | truncated, "terminated": terminated, "truncated": truncated}
        result = self._build_tensordict(
            observations, infos, outcome | {"reward": rewards.astype(np.float32)}
        )
        if is_active is None:
            return result
        skipped = self._skip_tensordict(tensordict).select(*result.keys()).to(self.device)
        return result.where(torch.from_numpy(is_active).to(self.device), skipped)

    def _reset_envs(self, mask: Array | None, **keywords: Any) -> TensorDictBase:
        observations, infos = self._manual_envs.reset(mask, **keywords)
        flags = {key: np.zeros(self._manual_envs.size, np.bool_) for key in _DONE_KEYS}
        return self._build_tensordict(observations, infos, flags)

    def _build_tensordict(
        self, observations: Any, infos: Any, columns: dict[str, Array]
    ) -> TensorDictBase:
        columns |= {key: infos[key] for key in self._info_keys}
        columns |= zip(
            self._success_keys, get_successes(infos, self._manual_envs.size), strict=False
        )
        arrays = _to_mapping(observations, dict) | {
            key: row[:, None] for key, row in columns.items()
        }
        tensors: Any = {key: torch.from_numpy(array) for key, array in arrays.items()}
        # The validating constructor would take longer than the step.
        packed = TensorDict._new_unsafe(tensors, batch_size=self.batch_size, device=_CPU)
        return packed if self.device == _CPU else packed.to(self.device)

    def _to_step_rows(self, name: str, tensor: torch.Tensor) -> Array:
        if tensor.shape[2:] not in ((), (1,)) or tensor.shape[:-1][:1] != (self._manual_envs.size,):
            raise ValueError(
                f"{name} must have the shape ({self._manual_envs.size}, steps, 1) of a collector's "
                f"batch, got {tuple(tensor.shape)}"
            )
        return tensor.flatten(1).T.float().numpy(force=True)

    def _convert_space(self, space: Any) -> Any:
        spec = _gym_to_torchrl_spec_transform(
            space,
            device=self.device,
            categorical_action_encoding=True,
            remap_state_to_observation=False,
        )
        return spec.expand(*self.batch_size, *spec.shape)


def _find_reward_transform() -> str | None:
    """Return the name of a transform that writes the reward, in a `TransformedEnv` on the stack.

    The call stack is searched because a base environment has no reference to its wrappers.
    """
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    for env in callers:
        if isinstance(env, TransformedEnv):
            for transform in env.transform.modules():
                if "reward" in (getattr(transform, "out_keys", None) or ()):
                    return type(transform).__name__
    return None


def _to_mapping(observations: Any, mapping_class: type) -> Any:
    return (
        observations if isinstance(observations, mapping_class) else {"observation": observations}
    )


def _get_mask(tensordict: TensorDictBase | None, key: str) -> Array | None:
    mask = None if tensordict is None else tensordict.get(key, None)
    return None if mask is None else mask.numpy(force=True).reshape(-1)
