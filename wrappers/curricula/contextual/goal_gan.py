"""Goal GAN: generates contexts of intermediate difficulty (Florensa et al., 2018)."""

import copy
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import numpy as np

from gym_atlas.storage.states import (
    State,
    StateTable,
    dump_fields,
    parse_count,
    parse_fields,
    parse_float,
    parse_nested,
    validate_array,
)
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.utils.settings import (
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    Probability,
    Range,
    validate_keywords,
)
from gym_atlas.wrappers.curricula.contextual.exploration.base import (
    ExplorationCurriculum,
    validate_finite_array,
)
from gym_atlas.wrappers.records import NO_ID, Draws, Episodes
from gym_atlas.wrappers.replay.outcomes import RunningMeanReturn, normalise_episodes
from gym_atlas.wrappers.spaces import ProblemSpace

if TYPE_CHECKING:
    from gym_atlas.wrappers.curricula.contextual.exploration.gan import GAN

_MIN_SUCCESS_RATE, _MAX_SUCCESS_RATE = 0.25, 0.75  # the inclusive range that is labelled positive
_MASTERED_SPACING = 0.01  # as a fraction of the box's diagonal
_PRETRAINING_CONTEXTS = 1000
_MAX_MASTERED, _MAX_PENDING_GROUPS = 10_000, 2**16
_MAX_LABEL_ROUNDS = 5  # times `fit_every` labels are stored while `min_steps` delays a fit

_STORED: StateTable = {
    "mastered": ("mastered", validate_array),
    "rated": ("_labelled_contexts", validate_finite_array),
    "groups": ("_group_count", parse_count),
    "positive": ("_positive_fraction", parse_float),
    "usual": ("_mean_return_tracker", parse_nested),
}


class GoalGAN(ExplorationCurriculum):
    """Trains a GAN to generate contexts with an intermediate success rate over a few trials.

    Args:
        space: The context space. If None, the wrapper binds its environment's.
        threshold: The minimum return of a success. By default, success comes from the
            environment's `is_success` or the wrapper's `success` function.
        trials: The number of episodes per generated context.
        fit_every: The number of labelled contexts between fits.
        min_steps: The minimum environment steps between fits, which bounds the method's cost.
        noise: The standard deviation of the noise on each context, as a fraction of each axis.
        replay: The fraction of contexts that are sampled from the mastered contexts.
        iterations, batch_size, learning_rate: The optimiser settings of each fit.
        pretraining: The number of iterations on uniform contexts before the first sample.
        discount: The discount factor of the returns that are compared with `threshold`.
        seed: The seed for sampling and training.

    Raises:
        ValueError: If a setting is out of range, or `discount` is set without `threshold`.
        ImportError: If torch is not installed.
    """

    method = "GoalGAN"
    _gan: "GAN"

    @validate_keywords
    def __init__(
        self,
        space: ProblemSpace | None = None,
        *,
        threshold: FiniteFloat | None = None,
        trials: Annotated[int, Range(2)] = 2,  # one cannot give an intermediate success rate
        fit_every: Annotated[int, Range(2)] = 200,
        min_steps: NonNegativeInt = 40_000,
        noise: Annotated[float, Range(0, 1)] = 0.1,
        replay: Probability = 0.2,
        iterations: PositiveInt = 250,
        batch_size: PositiveInt = 64,
        learning_rate: Annotated[float, Range(0, 1)] = 1e-3,
        pretraining: NonNegativeInt = 500,
        discount: float = 1.0,
        seed: int | None = None,
    ) -> None:
        import_module(".exploration.gan", __package__)  # raises now if torch is missing
        self.threshold = threshold
        self.trials = trials
        self.fit_every = fit_every
        self.min_steps = min_steps
        self.noise = noise
        self.replay = replay
        self.iterations = iterations
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.pretraining = pretraining
        super().__init__(space, discount=discount, seed=seed)
        if threshold is None and discount != 1:
            raise ValueError(
                f"discount={discount} has no effect without threshold=, since GoalGAN then reads "
                "successes and no returns: pass threshold, or omit discount"
            )

    def bind(self, space: ProblemSpace) -> None:
        super().bind(space)
        self._initialise_gan(np.random.default_rng(0))  # so that a file can be checked against it
        self.mastered = np.empty((0, self.space.dimension))
        # Each row is a context, then its success rate.
        self._labelled_contexts = np.empty((0, self.space.dimension + 1))
        self._pending_trials: dict[int, tuple[int, float]] = {}  # group -> (trials, successes)
        self._group_count, self._positive_fraction, self._mean_return_tracker = (
            0,
            0.0,
            RunningMeanReturn(),
        )

    def update(self, episodes: Episodes) -> None:
        returns = self.returns(episodes)
        if not len(returns):
            return
        successes = episodes.successes if self.threshold is None else returns >= self.threshold
        episodes = replace(episodes, returns=returns, successes=successes)
        episodes, tracker = normalise_episodes(
            episodes, self.space, frozenset(), self._mean_return_tracker
        )
        tracker.require_success_signal("GoalGAN without threshold=")
        self._mean_return_tracker = tracker
        self._count_episodes(episodes)
        groups, outcomes = episodes.draws.tickets["parent"], np.asarray(episodes.successes)
        for row, (group, success) in enumerate(
            zip(groups.tolist(), outcomes.tolist(), strict=True)
        ):
            if group != NO_ID:
                self._record_trial(group, episodes.draws.problems[row], success)
        has_enough_steps = self._steps_since_fit >= self.min_steps or not self._fits
        if len(self._labelled_contexts) >= self.fit_every and has_enough_steps:
            self._fit_gan()

    def stats(self) -> dict[str, float]:
        return super().stats() | {
            "mastered": len(self.mastered),
            "positive": self._positive_fraction,
        }

    def state(self) -> State:
        state = super().state()
        pending = [(group, *counts) for group, counts in self._pending_trials.items()]
        return state | {
            "generator": self._gan.generator.state(),
            "discriminator": self._gan.discriminator.state(),
            "waiting": np.array(pending, np.float64).reshape(-1, 3),
            **dump_fields(self, _STORED),
        }

    def restore(self, state: State) -> None:
        gan = copy.copy(self._gan)
        gan.generator = gan.generator.restored(state["generator"])
        gan.discriminator = gan.discriminator.restored(state["discriminator"])
        attributes = parse_fields(self, _STORED, state)
        self.space.checked(state["mastered"])
        pending_rows = validate_finite_array(
            np.empty((0, 3)), state["waiting"], "trial counts"
        ).tolist()
        pending = {
            int(group): (int(trial_count), success_count)
            for group, trial_count, success_count in pending_rows
        }
        validation.validate_integer("the saved count of groups", int(state["groups"]), 0, 2**53)
        super().restore(state)
        vars(self).update(attributes)
        self._gan, self._pending_trials = gan, pending

    def _initialise_gan(self, rng: np.random.Generator) -> None:
        from gym_atlas.wrappers.curricula.contextual.exploration.gan import (
            GAN,  # which imports torch
        )

        self._gan = GAN(self.space.dimension, self.learning_rate, rng)

    def _pretrain_gan(self, rng: np.random.Generator) -> None:
        self._initialise_gan(rng)
        uniform = rng.random((_PRETRAINING_CONTEXTS, self.space.dimension))
        self._gan.train(uniform, np.ones(len(uniform)), self.pretraining, self.batch_size, rng)

    def _sample_batch(self, n: int) -> Draws:
        rng = self.rng
        if not self._group_count:  # deferred, so that the seed of a wrapper's first reset applies
            self._pretrain_gan(copy.deepcopy(rng))  # a copy, so that reseeding repeats these draws
        points = self._gan.sample(n, rng).astype(np.float64)
        is_replay = (rng.random(n) < self.replay) & (len(self.mastered) > 0)
        points[is_replay] = self.space.to_unit(rng.choice(self.mastered, is_replay.sum()))
        draws = self.space.draws_of(self.space.from_unit(rng.normal(points, self.noise)))
        # Clipping makes some contexts equal, so a group id in `parent` links a context's trials.
        draws.tickets["parent"] = np.where(is_replay, NO_ID, self._group_count + np.arange(n))
        draws.tickets["is_replay"] = is_replay
        self._group_count += n
        return draws.take(np.arange(n).repeat(np.where(is_replay, 1, self.trials)))

    def _record_trial(self, group: int, context: Array, success: float) -> None:
        trial_count, success_count = self._pending_trials.pop(group, (0, 0.0))
        trial_count, success_count = trial_count + 1, success_count + success
        if trial_count < self.trials:
            self._pending_trials[group] = trial_count, success_count
            if len(self._pending_trials) > _MAX_PENDING_GROUPS:  # some episodes are never reported
                self._pending_trials = dict(
                    list(self._pending_trials.items())[_MAX_PENDING_GROUPS // 2 :]
                )
            return
        labelled = np.concatenate(
            [self._labelled_contexts, [[*context, success_count / trial_count]]]
        )
        self._labelled_contexts = labelled[-_MAX_LABEL_ROUNDS * self.fit_every :]
        if success_count / trial_count > _MAX_SUCCESS_RATE:
            spacing = _MASTERED_SPACING * np.linalg.norm(self.space.high - self.space.low)
            if (np.linalg.norm(self.mastered - context, axis=1) > spacing).all():
                self.mastered = np.concatenate([self.mastered, [context]])[-_MAX_MASTERED:]

    def _fit_gan(self) -> None:
        points, success_rates = (
            self.space.to_unit(self._labelled_contexts[:, :-1]),
            self._labelled_contexts[:, -1],
        )
        labels = (success_rates >= _MIN_SUCCESS_RATE) & (success_rates <= _MAX_SUCCESS_RATE)
        if not labels.any():
            labels = _find_frontier(points, success_rates > _MAX_SUCCESS_RATE)
        self._labelled_contexts, self._positive_fraction = (
            self._labelled_contexts[:0],
            float(labels.mean()),
        )
        if labels.any():
            self._gan.train(points, labels, self.iterations, self.batch_size, self.rng)
            self._record_fit()


def _find_frontier(points: Array, is_success: Array) -> Array:
    """Return a mask of the points whose outcome differs from their nearest neighbour's.

    With deterministic outcomes no context has an intermediate success rate, so the neighbour
    serves as a second trial.
    """
    if is_success.all() or not is_success.any():
        return np.zeros_like(is_success)
    distances = np.square(points[:, None] - points).sum(-1)
    np.fill_diagonal(distances, np.inf)
    return np.asarray(is_success != is_success[distances.argmin(1)])
