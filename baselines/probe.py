"""The mutual information between an agent's features and its level (Garcin et al., 2024)."""

import warnings
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gym_atlas.utils import validation
from gym_atlas.utils.extras import explain_missing_extra
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers import CurriculumWrapper, Episodes, ProblemSpace
from gym_atlas.wrappers.curricula import DomainRandomisation
from gym_atlas.wrappers.drivers.policy_loop import Policy, run_policy
from gym_atlas.wrappers.inspection import require_cpu_env

with explain_missing_extra("contexts"):
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

_MAX_INVERSE_TEMPERATURE = 10.0


class FeatureSamples(NamedTuple):
    """The output of `watch`, with one row per step.

    Attributes:
        features: The agent's features, float32 of shape `(n, feature_count)`.
        levels: The level ids, of shape `(n,)`.
        episodes: The episode indices, of shape `(n,)`.
    """

    features: Array
    levels: Array
    episodes: Array


def watch(
    policy: Policy, envs: Any, steps: int, seed: int = 0, space: ProblemSpace | None = None
) -> FeatureSamples:
    """Run a policy on uniformly sampled levels, and collect its features.

    Args:
        policy: `policy(observations, is_first)` returns `(actions, features)`, with `features` of
            shape `(num_envs, feature_count)`.
        envs: A vector environment in next-step autoreset mode, without a curriculum wrapper.
        steps: The number of steps per sub-environment.
        seed: The seed for `envs.reset`.
        space: The space to sample from. By default, the environment's problems or all seeds.

    Returns:
        The features, level id and episode index of every step except the autoreset steps.

    Raises:
        ValueError: If `envs` is not such an environment, or `features` has another shape.
    """
    is_vector = isinstance(envs, VectorEnv)
    if not is_vector or envs.metadata.get("autoreset_mode") is not AutoresetMode.NEXT_STEP:
        raise ValueError(f"envs must be a vector environment in next-step mode, got {envs!r}")
    require_cpu_env(envs)
    num_envs, envs = envs.num_envs, CurriculumWrapper(envs, DomainRandomisation(space))
    observations, _ = envs.reset(seed=seed)
    loop = run_policy(policy, envs, observations, np.ones(num_envs, np.bool_), is_next_step=True)
    episodes, records = np.arange(num_envs), []
    for step in islice(loop, validation.validate_integer("steps", steps, 1)):
        if np.ndim(step.output) != 2 or len(step.output) != num_envs:
            raise ValueError(
                f"the policy must return (actions, features), with {num_envs} rows of each"
            )
        columns = np.asarray(step.output, np.float32), step.infos["problem_id"], episodes
        records.append([column[~step.was_autoreset] for column in columns])
        episodes = episodes + num_envs * step.was_autoreset
    return FeatureSamples(*map(np.concatenate, zip(*records, strict=True)))


class LevelProbe:
    """A linear classifier from features to levels, evaluated on held-out episodes.

    All levels have equal weight, regardless of episode length. Levels with only one episode are
    excluded.

    >>> levels, episodes = np.arange(64) % 4, np.arange(64)
    >>> round(LevelProbe(np.eye(4)[levels], levels, episodes).information, 2)  # log(4)
    1.39

    Args:
        features, levels, episodes: As in `FeatureSamples`.
        most_steps: The maximum number of training steps, and also of held-out steps. It is
            divided equally among the levels.
        seed: The seed for the split and the subsampling.

    Attributes:
        levels: The sorted ids of the levels that the classifier distinguishes.
        information: A lower-bound estimate of the mutual information in nats, from about 0 to
            `log(len(levels))`.
        accuracy: The fraction of held-out steps that are classified correctly.

    Raises:
        ValueError: If the shapes disagree, an episode spans two levels, or fewer than two levels
            have two episodes.
    """

    def __init__(
        self, features: Any, levels: Any, episodes: Any, *, most_steps: int = 16_384, seed: int = 0
    ) -> None:
        features, levels = _validate_samples(features, levels)
        episodes, rng = (
            validation.convert_to_array("episodes", episodes),
            np.random.default_rng(validation.validate_seed(seed)),
        )
        if features.ndim != 2 or episodes.shape != levels.shape:
            raise ValueError(
                "features, levels and episodes must each have a row for every step, got shapes "
                f"{features.shape}, {levels.shape} and {episodes.shape}"
            )
        episode_levels, episode_indices = _get_episode_levels(levels, episodes)
        is_held_out = (_shuffle_ranks_in_groups(episode_levels, rng) % 2 == 1)[episode_indices]
        self.levels = np.unique(levels[is_held_out])
        if len(self.levels) < 2:
            raise ValueError(
                f"the probe needs at least 2 levels that were played twice, got {len(self.levels)}"
            )
        steps_per_level = max(
            validation.validate_integer("most_steps", most_steps, 1) // len(self.levels), 1
        )
        train_rows, test_rows = (
            rows[_shuffle_ranks_in_groups(levels[rows], rng) < steps_per_level]
            for rows in map(
                np.flatnonzero, (~is_held_out & np.isin(levels, self.levels), is_held_out)
            )
        )

        regression = LogisticRegression(class_weight="balanced", tol=1e-3)
        with warnings.catch_warnings():  # without convergence, the estimate is still a lower bound
            warnings.simplefilter("ignore", ConvergenceWarning)
            self._classifier = make_pipeline(StandardScaler(), regression)
            self._classifier.fit(features[train_rows], levels[train_rows])

        logits, labels = (
            self._compute_logits(features[test_rows]),
            self.levels.searchsorted(levels[test_rows]),
        )
        weights = 1 / np.bincount(labels)[labels]
        self.accuracy = float(np.average(logits.argmax(1) == labels, weights=weights))
        # The classifier is overconfident on held-out episodes, so noise would score below 0.
        # Each half of them is therefore scored at the temperature fitted on the other half.
        is_odd = np.unique(episode_indices[test_rows], return_inverse=True)[1] % 2 == 1
        halves = [(logits[rows], labels[rows], weights[rows]) for rows in (is_odd, ~is_odd)]
        inverse_temperatures = [_fit_inverse_temperature(*half) for half in halves]
        loss = _compute_loss(inverse_temperatures[1], *halves[0]) + _compute_loss(
            inverse_temperatures[0], *halves[1]
        )
        self.information = float(np.log(len(self.levels)) - loss / weights.sum())
        self._inverse_temperature = float(np.mean(inverse_temperatures))

    def surprise(self, features: Any, levels: Any) -> Array:
        """Compute the surprisal, `-log p(level | features)`, of each step.

        Args:
            features: An array of shape `(*levels.shape, feature_count)`.
            levels: Level ids, of a shape such as `(num_envs,)` or `(steps, num_envs)`.

        Returns:
            A float64 array of `levels.shape`. Unknown levels get `log(len(self.levels))`.

        Raises:
            ValueError: If the shapes disagree.
        """
        features, levels = _validate_samples(features, levels)
        surprisals, is_known = (
            np.full(levels.shape, np.log(len(self.levels))),
            np.isin(levels, self.levels),
        )
        if is_known.any():
            logits = self._inverse_temperature * self._compute_logits(features[is_known])
            surprisals[is_known] = _compute_surprisals(
                logits, self.levels.searchsorted(levels[is_known])
            )
        return surprisals

    def _compute_logits(self, features: Array) -> Array:
        logits = self._classifier.decision_function(features)
        return np.asarray(logits if logits.ndim == 2 else np.outer(logits, [0, 1]))


@dataclass(frozen=True)
class ProbeSurprise:
    """A level replay score: the sum of an episode's surprisals.

    Pass the output of `LevelProbe.surprise` to `report_values`, instead of the critic's values.
    """

    needs = frozenset({"values"})

    def __call__(self, episodes: Episodes, history: Array) -> Array:
        return np.asarray(np.asarray(episodes.values).sum(1, np.float64))


def _validate_samples(features: Any, levels: Any) -> tuple[Array, Array]:
    features, levels = (
        validation.convert_to_array("features", features),
        validation.convert_to_array("levels", levels),
    )
    if features.shape[:-1] != levels.shape or not levels.ndim:
        raise ValueError(
            f"expected a row of features for each of {levels.shape} levels, got {features.shape}"
        )
    return features, levels


def _get_episode_levels(levels: Array, episodes: Array) -> tuple[Array, Array]:
    """Return the level of each distinct episode, and each step's index into those episodes."""
    _, first_indices, episode_indices = np.unique(episodes, return_index=True, return_inverse=True)
    if (levels[first_indices][episode_indices] != levels).any():
        raise ValueError("an episode has steps in two levels: episode indices must be unique")
    return levels[first_indices], episode_indices


def _shuffle_ranks_in_groups(groups: Array, rng: np.random.Generator) -> Array:
    """Return a random rank, from 0, for each element within its group."""
    order, ranks = np.lexsort((rng.random(len(groups)), groups)), np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    return ranks


def _compute_surprisals(logits: Array, labels: Array) -> Array:
    return np.asarray(-log_softmax(logits, axis=1)[np.arange(len(labels)), labels])


def _compute_loss(
    inverse_temperature: float, logits: Array, labels: Array, weights: Array
) -> float:
    return float(weights @ _compute_surprisals(float(inverse_temperature) * logits, labels))


def _fit_inverse_temperature(*loss_arguments: Array) -> float:
    result = minimize_scalar(
        _compute_loss,
        bounds=(0, _MAX_INVERSE_TEMPERATURE),
        args=loss_arguments,
        options={"xatol": 1e-2},
    )
    return float(result.x)
