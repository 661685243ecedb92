"""The base class of the drivers for vector environments."""

from abc import abstractmethod
from typing import Any

import numpy as np

from gym_atlas.envs import arguments
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.drivers.base import Driver
from gym_atlas.wrappers.records import NO_ID


class VectorDriver(Driver):
    """Implements masked resets, and the `train` and `problem_id` infos."""

    def __init__(self, env: Any, curriculum: Curriculum) -> None:
        super().__init__(env, curriculum)
        self._all_true = np.ones(self.size, np.bool_)

    def get_episode_infos(self, mask: Array | None = None) -> dict[str, Array]:
        """Return the `train` and `problem_id` infos of the episodes in progress."""
        mask = self._all_true if mask is None else mask
        if self.is_training:
            train, ids = self.tracker.train.copy(), self.tracker.ids.copy()
        else:
            train, ids = ~self._all_true, np.full(self.size, NO_ID)
        return {
            "train": train,
            "_train": mask.copy(),
            "problem_id": ids,
            "_problem_id": mask.copy(),
        }

    def reset(self, seed: Any, options: Any) -> tuple[Any, dict[str, Any]]:
        is_explicit = self.has_explicit_problem(options)
        mask = arguments.parse_reset_mask(options or {}, self.size)
        env_indices = np.flatnonzero(mask)
        if self.is_training and not is_explicit:
            observations, infos = self.start_episodes(env_indices, seed, options)
        else:
            observations, infos = self.env.reset(seed=seed, options=options and dict(options))
            self.tracker.discard_episodes(env_indices)
            self.record_reset(env_indices)
            if self.is_training:
                self.prepare_reset(env_indices, seed)
        return observations, infos | self.get_episode_infos(mask)

    @abstractmethod
    def start_episodes(
        self, env_indices: Array, seed: Any, options: Any
    ) -> tuple[Any, dict[str, Any]]:
        """End the episodes of these sub-environments, and reset them on curriculum problems."""

    def record_reset(self, env_indices: Array) -> None:
        """Update per-episode state after these sub-environments have been reset."""
