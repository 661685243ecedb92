"""Curricula by constrained optimal transport."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from gym_atlas.storage.states import (
    State,
    StateTable,
    dump_fields,
    parse_count,
    parse_fields,
    parse_finite,
    validate_array,
)
from gym_atlas.utils import validation
from gym_atlas.utils.extras import require_extra
from gym_atlas.utils.jit import Array
from gym_atlas.utils.settings import (
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    Range,
    validate_keywords,
)
from gym_atlas.wrappers.curricula.contextual.base import ContextCurriculum
from gym_atlas.wrappers.curricula.contextual.self_paced.margins import MarginRegressor
from gym_atlas.wrappers.curricula.contextual.self_paced.success_buffer import (
    SuccessBuffer,
    solve_assignment,
)
from gym_atlas.wrappers.records import Draws, Episodes, validate_per_episode
from gym_atlas.wrappers.spaces import ProblemSpace

_JITTER = 0.001  # as a fraction of each axis
_SEARCH_NOISE = 0.25  # as a fraction of each axis
_MIN_NOISE = 0.0035  # as a fraction of `max_move`
_BANDWIDTH = 0.3  # as a fraction of `max_move`
_CANDIDATE_BATCH_SIZES = (2, 8, 30, 60)  # a particle's 100 candidates are evaluated lazily

_STORED: StateTable = {
    "particles": ("_particles", validate_array),
    "waiting": ("_pending_episodes", validate_array),
    "steps": ("_step_count", parse_count),
    "episodes": ("_episode_count", parse_count),
    "rounds": ("_round_count", parse_count),
    "worst_return": ("_worst_return", parse_finite),
    "return": ("_mean_return", parse_finite),
}


class CURROT(ContextCurriculum):
    """Moves particles toward the space's `target`, where the predicted return meets `threshold`.

    The particles start uniformly distributed, so the space needs no `initial`. Contexts are
    normalised to the unit cube, so distances do not depend on the units of the axes.

    Args:
        space: The context space. If None, the wrapper binds its environment's.
        threshold: The minimum return of a successful episode.
        particles: The number of particles, and the capacity of each of the two episode buffers.
        max_move: The maximum distance that a particle moves per round, in the unit cube.
        episodes: The minimum number of episodes per round.
        min_steps: The minimum number of environment steps per round.
        discount: The discount factor of the returns.
        seed: The seed for sampling.

    Raises:
        ValueError: If a setting is out of range.
        ImportError: If the `contexts` extra is not installed.
    """

    method = "CURROT"

    @validate_keywords
    def __init__(
        self,
        space: ProblemSpace | None = None,
        *,
        threshold: FiniteFloat,
        particles: Annotated[int, Range(1, 10_000)] = 200,
        max_move: Annotated[float, Range(1e-4, 1)] = 0.05,
        episodes: PositiveInt = 30,
        min_steps: NonNegativeInt = 3000,
        discount: float = 1.0,
        seed: int | None = None,
    ) -> None:
        require_extra("contexts")
        self.threshold = threshold
        self.max_move = max_move
        self._particle_count = particles
        self._round_episodes = episodes
        self._round_steps = min_steps
        super().__init__(space, discount=discount, seed=seed)

    def bind(self, space: ProblemSpace) -> None:
        super().bind(space)
        empty_rows = np.zeros((0, self.space.dimension + 1))
        self._particles = empty_rows[:, :-1]  # none until the first round: draws are uniform
        self.successes = SuccessBuffer(self._particle_count, self.threshold, empty_rows, empty_rows)
        self._pending_episodes = empty_rows
        self._step_count = self._episode_count = self._round_count = 0
        self._worst_return = self._mean_return = 0.0

    @property
    def particles(self) -> Array:
        """The contexts to sample from, shape `(particles, dimension)`. Empty in the first round."""
        return self.space.clip_points(self.space.from_unit(self._particles))

    def sample(self, n: int) -> Draws:
        space, n = self.space, validation.validate_integer("n", n, 0)
        if not len(self._particles):
            return space.draws_of(space.sample(n, self.rng))
        points = self._particles[self.rng.integers(self._particle_count, size=n)]
        points += self.rng.uniform(-_JITTER, _JITTER, points.shape)
        return space.draws_of(space.from_unit(points))

    def update(self, episodes: Episodes) -> None:
        returns = self.returns(episodes)
        steps = np.maximum(validate_per_episode("lengths", episodes.lengths, len(returns)), 1).sum()
        episode_rows = np.column_stack([self.space.to_unit(episodes.draws.problems), returns])
        self._pending_episodes = np.concatenate([self._pending_episodes, episode_rows])
        self._step_count += int(steps)
        self._episode_count += len(episode_rows)
        if (
            len(self._pending_episodes) >= self._round_episodes
            and self._step_count >= self._round_steps
        ):
            self._end_round()

    def stats(self) -> dict[str, float]:
        return self.space.describe(self.particles) | {
            "episodes": self._episode_count,
            "rounds": self._round_count,
            "return": self._mean_return,
            "threshold_reached": float(self.successes.has_reached_threshold),
        }

    def state(self) -> State:
        self.check_bound()
        successes = {
            "kept": self.successes.best_episodes,
            "refused": self.successes.rejected_episodes,
        }
        return super().state() | successes | dump_fields(self, _STORED)

    def restore(self, state: State) -> None:
        attributes = parse_fields(self, _STORED, state)
        particles, pending = state["particles"], state["waiting"]
        best, rejected = (
            validate_array(self._pending_episodes, state[key], key) for key in ("kept", "refused")
        )
        if (
            len(particles) not in (0, self._particle_count)
            or max(len(best), len(rejected)) > self._particle_count
        ):
            raise ValueError(f"saved with {len(particles)} particles, not {self._particle_count}")
        episode_rows = np.concatenate([best, rejected, pending])
        points = np.concatenate([particles, episode_rows[:, :-1]])
        is_sorted = (np.diff(best[:, -1]) >= 0).all()
        if not (
            np.isfinite(episode_rows).all() and ((points >= 0) & (points <= 1)).all() and is_sorted
        ):
            raise ValueError(
                "the saved particles and episodes must be finite and in the unit cube, with the "
                "best episodes sorted by return"
            )
        super().restore(state)
        vars(self).update(attributes)
        self.successes = replace(self.successes, best_episodes=best, rejected_episodes=rejected)

    def _end_round(self) -> None:
        # Copy, since an earlier result of `state` may reference the array.
        episode_rows, particles = self._pending_episodes, self._particles.copy()
        successes = self.successes.add_episodes(episode_rows, self._sample_targets())
        destinations = self._sample_targets()
        if not len(particles):
            particles = self.rng.random(destinations.shape)
            self._worst_return = float(episode_rows[:, -1].min())
        model = MarginRegressor(
            np.concatenate([successes.best_episodes, successes.rejected_episodes]),
            self.threshold,
            _BANDWIDTH * self.max_move,
        )

        (infeasible_indices,) = np.nonzero(model.predict_margins(particles) < 0)
        if len(infeasible_indices):
            anchors = self._sample_anchors(successes)
            particles[infeasible_indices] = anchors[
                solve_assignment(particles[infeasible_indices], anchors)[1]
            ]
        is_feasible = np.ones(self._particle_count, np.bool_)
        is_feasible[infeasible_indices] = model.predict_margins(particles[infeasible_indices]) >= 0
        destinations = destinations[solve_assignment(particles, destinations)[1]]
        candidates = self._sample_candidates(particles, destinations, is_feasible)
        particles = _first_feasible(candidates, model)

        # Assign last and in one statement, so that an interrupted round counts no episode twice.
        self._particles, self.successes, self._pending_episodes = (
            particles,
            successes,
            episode_rows[:0],
        )
        self._mean_return, self._step_count = float(episode_rows[:, -1].mean()), 0
        self._round_count += 1

    def _sample_targets(self) -> Array:
        """Return a sample of the target, clipped so that no heavy tail outweighs the rest."""
        source = self.space.target or self.space
        return self.space.to_unit(
            self.space.clip_points(source.sample(self._particle_count, self.rng))
        )

    def _sample_anchors(self, successes: SuccessBuffer) -> Array:
        """Sample high-return contexts, with noise that grows with the gap to `threshold`."""
        rows = successes.sample_anchors(self.rng)
        shortfalls = np.maximum(self.threshold - rows[:, -1:], 0)
        max_shortfalls = np.maximum(self.threshold - self._worst_return, shortfalls)
        fractions = np.divide(
            shortfalls, max_shortfalls, out=np.zeros_like(max_shortfalls), where=max_shortfalls > 0
        )
        noise = _MIN_NOISE * self.max_move + _SEARCH_NOISE * fractions
        return self.rng.normal(rows[:, :-1], noise).clip(0, 1)

    def _sample_candidates(
        self, particles: Array, destinations: Array, is_feasible: Array
    ) -> Array:
        """Return points in a ball around each particle, the nearest to its destination first."""
        size, dimension = particles.shape
        directions = destinations - particles
        moves = self.rng.standard_normal((size, sum(_CANDIDATE_BATCH_SIZES), dimension))
        radii = np.minimum(self.max_move, np.linalg.norm(directions, axis=1, keepdims=True))
        lengths = radii * self.rng.random(moves.shape[:2]) ** (1 / dimension)
        lengths /= np.sqrt(_compute_squared_norms(moves))
        lengths[is_feasible[:, None] & (np.einsum("ijk,ik->ij", moves, directions) < 0)] *= -1
        points = (particles[:, None] + moves * lengths[..., None]).clip(0, 1)
        order = _compute_squared_norms(points - destinations[:, None]).argsort(axis=1)
        return np.asarray(points[np.arange(size)[:, None], order])


def _first_feasible(candidates: Array, model: MarginRegressor) -> Array:
    """Return each row's first candidate with a non-negative margin, or else its best one."""
    margins = np.full(candidates.shape[:2], -np.inf)
    rows, start = np.arange(len(candidates)), 0
    for size in _CANDIDATE_BATCH_SIZES:
        columns = slice(start, start := start + size)
        margins[rows, columns] = model.predict_grouped_margins(candidates[rows, columns])
        rows = rows[margins[rows, columns].max(axis=1) < 0]
    return np.asarray(candidates[np.arange(len(candidates)), np.minimum(margins, 0).argmax(axis=1)])


def _compute_squared_norms(vectors: Array) -> Array:
    return np.asarray(np.einsum("...k,...k->...", vectors, vectors))
