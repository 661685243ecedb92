"""CURROT's buffer of high-return episodes, and its assignment solver."""

from dataclasses import dataclass, replace

import numpy as np

from gym_atlas.utils.jit import Array


def solve_assignment(sources: Array, destinations: Array) -> tuple[Array, Array]:
    """Return the source and destination indices of a minimum squared-distance matching.

    As many points as possible are matched, and the source indices are sorted.
    """
    from scipy.optimize import linear_sum_assignment

    # Centring both sets adds a constant to each row and each column. Where all are paired that
    # changes no pairing, and the solver is many times faster on sets that overlap.
    if len(sources) == len(destinations):
        sources, destinations = _standardise_points(sources), _standardise_points(destinations)
    rows, columns = linear_sum_assignment(compute_squared_distances(sources, destinations))
    return rows, columns


def compute_squared_distances(first: Array, second: Array) -> Array:
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(first, second, "sqeuclidean"))


def _standardise_points(points: Array) -> Array:
    centred = points - points.mean(axis=0)
    return np.asarray(centred / (np.sqrt(np.square(centred).mean()) or 1))


@dataclass(frozen=True)
class SuccessBuffer:
    """The best episodes so far, and the latest of the rest. A row is a point, then its return.

    Attributes:
        best_episodes: At most `capacity` rows, in ascending order of return.
        rejected_episodes: At most `capacity` rows, from the oldest to the newest.
    """

    capacity: int
    threshold: float
    best_episodes: Array
    rejected_episodes: Array

    @property
    def median(self) -> float:
        return (
            float(self.best_episodes[len(self.best_episodes) // 2, -1])
            if len(self.best_episodes)
            else -np.inf
        )

    @property
    def has_reached_threshold(self) -> bool:
        return self.median >= self.threshold

    def add_episodes(self, episode_rows: Array, targets: Array) -> "SuccessBuffer":
        """Return an updated buffer. If successes exceed `capacity`, match them to `targets`."""
        is_admitted = episode_rows[:, -1] >= min(self.median, self.threshold)
        pool = np.concatenate([self.best_episodes, episode_rows[is_admitted]])
        order = np.argsort(pool[:, -1], kind="stable")  # on a tie, the older row is evicted
        successes = order[pool[order, -1] >= self.threshold]
        if len(successes) > self.capacity:
            rows = successes[solve_assignment(pool[successes, :-1], targets)[0]]
        else:
            rows = order[-self.capacity :]
        is_admitted[is_admitted] = np.isin(np.arange(len(self.best_episodes), len(pool)), rows)
        rejected = np.concatenate([self.rejected_episodes, episode_rows[~is_admitted]])[
            -self.capacity :
        ]
        return replace(self, best_episodes=pool[rows], rejected_episodes=rejected)

    def sample_anchors(self, rng: np.random.Generator) -> Array:
        """Return `capacity` high-return rows, to which infeasible particles are reset."""
        size = len(self.best_episodes)
        if self.has_reached_threshold:
            extra = rng.integers(size, size=self.capacity - size)
            return np.concatenate([self.best_episodes, self.best_episodes[extra]])
        upper_half = self.best_episodes[size // 2 :]
        excess = upper_half[:, -1] - self.best_episodes[max(size // 2 - 1, 0), -1]
        return rng.choice(
            upper_half, self.capacity, p=excess / excess.sum() if excess.any() else None
        )
