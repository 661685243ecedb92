"""The visit memory of agents whose observations are on a GPU."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from gym_atlas.baselines.encoder.tiles import TILE_INDICES
from gym_atlas.baselines.memory.visit_memory import (
    VisitMemory,
    VisitState,
    record_all_actions,
    record_observations,
)
from gym_atlas.cuda.gpu import Gpu
from gym_atlas.levels.tiles import NUM_DIRECTIONS


class CudaVisitMemory(VisitMemory):
    """A `VisitMemory` on tensors. Recording observations and actions never synchronizes the GPU."""

    def __init__(
        self, num_envs: int, view_size: int, gpu: Gpu, extra_feature_count: int = 0
    ) -> None:
        self._gpu = gpu
        super().__init__(num_envs, view_size, extra_feature_count)
        self._tile_indices, self._directions = gpu.copy_to_device(
            (TILE_INDICES, np.arange(NUM_DIRECTIONS))
        )

    def record_observation(self, observations: Mapping[str, Any], is_first: Any) -> tuple[Any, Any]:
        image = self._validate_image(observations["image"]).flatten(1, 2).long()
        num_envs, cell_count, _ = image.shape
        tiles = self._tile_indices[image.unbind(2)].contiguous()
        headings = self._directions[observations["direction"].long()].reshape(num_envs)
        states = observations["rm_state"].long().reshape(num_envs)

        marked_tiles = self._gpu.create_empty((num_envs, cell_count), np.uint8)
        features = self._gpu.create_zeros((num_envs, self._feature_count), np.float32)
        self._set_view(tiles, headings, is_first.to(torch.bool).reshape(num_envs))
        self._observation_kernel(self.view, states, marked_tiles, features)
        return marked_tiles, features

    def record_actions(self, actions: Any) -> None:
        self._action_kernel(self.view, actions)

    def _get_host_visit_state(self) -> VisitState:
        return VisitState(*self._gpu.copy_to_host(self.visit_state))

    def _set_visit_state(self, visit_state: VisitState) -> None:
        super()._set_visit_state(visit_state)
        self.visit_state, self._offsets = self._gpu.copy_to_device(
            (self.visit_state, self._offsets)
        )
        self._observation_kernel = self._gpu.bind_kernel(
            record_observations, len(visit_state.clock), self.visit_state
        )
        self._action_kernel = self._gpu.bind_kernel(
            record_all_actions, len(visit_state.clock), self.visit_state
        )
