"""CURROT's kernel regression, which predicts returns at unplayed contexts."""

import numpy as np

from gym_atlas.utils.jit import Array

_CHUNK_SIZE = 2**17  # kernel weights at a time, so that they stay in the cache
_MIN_LOG_WEIGHT = -50  # lower ones would make denormal numbers, which are slow


class MarginRegressor:
    """Gaussian-kernel regression of the margin `return - threshold`, divided by `unit`."""

    def __init__(self, episode_rows: Array, threshold: float, bandwidth: float) -> None:
        margins = episode_rows[:, -1] - threshold
        self.unit = np.abs(margins).max() or 1
        self._sums = np.column_stack([margins / self.unit, np.ones(len(episode_rows))]).astype(
            np.float32
        )
        self._bandwidth = bandwidth
        self._points = np.ascontiguousarray(episode_rows[:, :-1].T) / bandwidth

    def predict_margins(self, points: Array) -> Array:
        """Return the margin at each row of `points`."""
        return self.predict_grouped_margins(points[:, None])[:, 0]

    def predict_grouped_margins(self, groups: Array) -> Array:
        """Return the margins at points of shape `(group_count, group_size, dimension)`.

        A group's points must be close together: log weights are computed relative to its first
        point, so that float32 is precise enough.
        """
        group_count, group_size, dimension = groups.shape
        episode_count = self._points.shape[1]
        margins = np.empty((group_count, group_size))
        # `np.maximum` is faster with a row than with a scalar.
        floor = np.full(episode_count, _MIN_LOG_WEIGHT, np.float32)
        groups_per_chunk = max(_CHUNK_SIZE // (max(group_size, 8) * episode_count), 1)
        for start in range(0, group_count, groups_per_chunk):
            points = groups[start : start + groups_per_chunk] / self._bandwidth
            differences = self._points - points[:, 0, :, None]
            squared_distances = np.einsum("ijk,ijk->ik", differences, differences)
            terms = np.empty((len(points), dimension + 1, episode_count), np.float32)
            terms[:, :-1], terms[:, -1] = (
                differences,
                (squared_distances.min(axis=1, keepdims=True) - squared_distances) / 2,
            )
            offsets = np.ones((len(points), group_size, dimension + 1), np.float32)
            offsets[..., :-1] = points - points[:, :1]
            weights = (offsets @ terms).reshape(-1, episode_count)
            weights -= weights.max(axis=1, keepdims=True)
            np.exp(np.maximum(weights, floor, out=weights), out=weights)
            weighted, total = (weights @ self._sums).T
            margins[start : start + groups_per_chunk] = (weighted / total).reshape(-1, group_size)
        return margins
