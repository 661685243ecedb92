"""The native vector environment, on a GPU."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import repeat, starmap
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from gym_atlas.cuda.engine import CudaEngine
from gym_atlas.cuda.gpu import Gpu, open_gpu
from gym_atlas.engine.engine import Engine
from gym_atlas.engine.state import StepOutputs
from gym_atlas.envs.features import count_features
from gym_atlas.envs.vector import AtlasVectorEnv
from gym_atlas.utils import validation


class CudaVectorEnv(AtlasVectorEnv):
    """The vector environment for `device="cuda"`. Its results equal the CPU's, as GPU tensors.

    `step` only enqueues work on torch's current stream, so a later call reports an invalid action.

    Args:
        num_envs: The number of sub-environments.
        device: The CUDA device, such as "cuda" or "cuda:1".
        exchange_every: The maximum number of steps between synchronizations with a curriculum
            wrapper.
        **keywords: The other arguments of `AtlasVectorEnv`.

    Attributes:
        device: The `torch.device` of the tensors.
        on_episodes_end: If set, called at every step with a mask of the episodes that have just
            ended, before any of them is reset.
    """

    gpu: Gpu
    engine: CudaEngine  # type: ignore[assignment]
    on_episodes_end: Callable[[Any], None] | None

    def __init__(
        self, num_envs: int = 1, *, device: Any = "cuda", exchange_every: int = 64, **keywords: Any
    ) -> None:
        self.gpu = open_gpu(str(device))
        self.device = self.gpu.device
        self.exchange_every = validation.validate_integer("exchange_every", exchange_every, 1)
        super().__init__(num_envs, **keywords)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Synchronize, then reset as `AtlasVectorEnv.reset` does. `reset_mask` may be a tensor."""
        self.synchronize()
        observations, infos = super().reset(seed=seed, options=self.copy_options_to_host(options))
        return observations, {key: self.gpu.copy_to_device(mask) for key, mask in infos.items()}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Enqueue one action in each sub-environment, without synchronizing.

        Args:
            actions: Integers of shape `(num_envs,)`, as a tensor or any DLPack or NumPy array.
                A host array does synchronize.

        Returns:
            The observations, rewards, terminations, truncations and infos, as GPU tensors.

        Raises:
            ValueError: If the shape or dtype of `actions` is invalid, or an earlier step had an
                action out of range.
            ResetNeeded: Before the first reset, or if an earlier step was applied to an ended
                episode without autoreset.
        """
        engine, actions = self.engine, self.parse_actions(actions)
        self._check_reset()
        engine.raise_step_errors()

        out: Any = next(self._outputs)
        outcome = out
        engine.step(actions, out)
        if self.autoreset_mode is AutoresetMode.NEXT_STEP:
            engine.reset_masked(engine.previously_ended, out)  # overwrites their step's outputs
        if self.on_episodes_end is not None:
            self.on_episodes_end(engine.ended)
        infos: dict[str, Any] = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            outcome, ended = (
                StepOutputs._make(tensor.clone() for tensor in out),
                engine.ended.clone(),
            )
            infos = {
                "final_obs": self._build_observations(outcome, copy=True),
                "_final_obs": ended,
                "final_info": {"is_success": outcome.success, "_is_success": ended.clone()},
                "_final_info": ended.clone(),
            }
            engine.reset_masked(ended, out)
        infos |= {"is_success": out.success, "_is_success": torch.ones_like(engine.ended)}
        if self.render_mode == "human":
            self.render()
        return (
            self._build_observations(out),
            outcome.reward,
            outcome.terminated,
            outcome.truncated,
            infos,
        )

    def synchronize(self) -> None:
        """Wait for all enqueued steps, and raise any error that they recorded."""
        self.engine.synchronize()

    def parse_actions(self, raw_actions: Any) -> Tensor:
        """Return the actions as an int64 GPU tensor. The kernel validates their range."""
        actions = self.gpu.to_tensor("actions", raw_actions)
        is_integer = not (actions.is_floating_point() or actions.is_complex())
        if actions.shape != (self.num_envs,) or not is_integer or actions.dtype is torch.bool:
            raise ValueError(
                f"actions must be integers of shape ({self.num_envs},), "
                f"got {actions.dtype} of shape {tuple(actions.shape)}"
            )
        return actions.long()

    def copy_options_to_host(self, options: Any) -> Any:
        """Return the reset options with `reset_mask` converted to a NumPy array."""
        if not isinstance(options, Mapping) or options.get("reset_mask") is None:
            return options
        mask = self.gpu.to_tensor("reset_mask", options["reset_mask"])
        return {**options, "reset_mask": self.gpu.copy_to_host(mask)}

    def get_host_engine(self) -> Engine:
        return self.engine.copy_to_host()

    def close_extras(self, **kwargs: Any) -> None:
        super().close_extras(**kwargs)
        if self._has_reset:
            self.synchronize()

    def _make_engine(self, max_steps: int, threads: int) -> Any:
        autoresets = self.autoreset_mode is not AutoresetMode.DISABLED
        return CudaEngine(self.gpu, super()._make_engine(max_steps, 1), autoresets)

    def _build_observations(self, out: StepOutputs, copy: bool = False) -> Any:
        self.engine.write_machine_outputs(out)
        if not self._uses_features:
            return out.get_observations()
        features: Any = self._allocate_features() if copy else next(self._features)
        self.engine.write_features(out, features)
        return features

    def _create_output_iterators(self) -> None:
        shape = self.num_envs, count_features(self.engine.rules.view_size)
        self._allocate_features = partial(self.gpu.create_empty, shape, np.float32)
        self._outputs = _iterate_outputs(self.engine.allocate_outputs, self._copy)
        self._features = _iterate_outputs(self._allocate_features, self._copy)


def _iterate_outputs(allocate: Callable[[], Any], copy: bool) -> Iterator[Any]:
    """Yield output tensors: new ones if `copy`, whose freed memory torch reuses, or the same."""
    return starmap(allocate if copy else cache(allocate), repeat(()))
