"""Value disagreement sampling (Zhang, Abbeel and Pinto, 2020)."""

import math
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import numpy as np

from gym_atlas.storage.states import State
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.utils.settings import PositiveInt, Probability, Range, validate_keywords
from gym_atlas.wrappers.curricula.contextual.exploration.base import (
    ExplorationCurriculum,
    validate_finite_array,
)
from gym_atlas.wrappers.curricula.contextual.exploration.rollouts import (
    Rollout,
    TransitionBatch,
    build_ensemble_inputs,
    dump_replay,
    get_row_shapes,
    restore_transition_batch,
    to_transition_batch,
    validate_finite_rows,
)
from gym_atlas.wrappers.records import Draws, Episodes, validate_per_episode
from gym_atlas.wrappers.spaces import ProblemSpace

if TYPE_CHECKING:
    from gym_atlas.wrappers.curricula.contextual.exploration.mlp_ensemble import MLPEnsemble

_HIDDEN_LAYERS = 3
_DEFAULT_DISCOUNT = 0.95
_TRANSITION_REUSE = 3  # uses per policy query, since a query costs as much as the ensemble
_ROLLOUT_TIMEOUT_STEPS = 50_000  # steps without a rollout before a warning
_MAX_STARTS, _MAX_SAMPLED_CONTEXTS = 1000, 4096


class VDS(ExplorationCurriculum):
    """Samples contexts where an ensemble of Q-networks disagrees on the first step's value.

    It learns only from `learn`, which must be called after each of the agent's rollouts.

    Args:
        space: The context space. If None, the wrapper binds its environment's.
        start_observations: A function from a batch of contexts to their first observations. By
            default, observations must end with the raw context, which is substituted into
            recent first observations.
        discount: The discount factor of the Q-values. Defaults to `learn`'s `agent_discount`.
        members: The number of networks in the ensemble.
        width: The number of units in each of their three tanh layers.
        candidates: The number of uniform contexts that are weighted after each fit.
        rollouts: The number of most recent rollouts to train on.
        iterations, batch_size, learning_rate: The optimiser settings of each fit. Each network
            gets separate minibatches.
        seed: The seed for sampling and training.

    Raises:
        ValueError: If a setting is invalid.
        ImportError: If torch is not installed.
    """

    method = "VDS"

    @validate_keywords
    def __init__(
        self,
        space: ProblemSpace | None = None,
        *,
        start_observations: Callable[[Array], Array] | None = None,
        discount: Probability | None = None,
        members: Annotated[int, Range(2)] = 5,
        width: PositiveInt = 64,
        candidates: PositiveInt = 1000,
        rollouts: PositiveInt = 5,
        iterations: PositiveInt = 60,
        batch_size: PositiveInt = 32,
        learning_rate: Annotated[float, Range(0, 1)] = 1e-3,
        seed: int | None = None,
    ) -> None:
        import_module(".exploration.mlp_ensemble", __package__)  # raises now if torch is missing
        if start_observations is not None and not callable(start_observations):
            raise ValueError(f"start_observations must be a function, got {start_observations!r}")
        self.start_observations = start_observations
        self.members = members
        self.width = width
        self.candidates = candidates
        self.rollouts = rollouts
        self.iterations = iterations
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        super().__init__(space, seed=seed)  # it reads no episode's rewards
        self._has_explicit_discount = discount is not None
        self.discount = _DEFAULT_DISCOUNT if discount is None else discount

    def bind(self, space: ProblemSpace) -> None:
        super().bind(space)
        self.ensemble: MLPEnsemble | None = None
        self._transition_batches: list[TransitionBatch] = []
        self._starts = np.empty((0, 0), np.float32)
        self._sampled_contexts = self._contexts = space.example
        self._disagreement, self._loss = np.empty(0), 0.0

    def sample(self, n: int) -> Draws:
        draws = super().sample(n)
        if self.start_observations is None and not len(self._starts):
            # Stored to check that the first observations end with these contexts.
            sampled_contexts = np.concatenate([self._sampled_contexts, draws.problems])
            self._sampled_contexts = sampled_contexts[-_MAX_SAMPLED_CONTEXTS:]
        return draws

    def update(self, episodes: Episodes) -> None:
        validate_per_episode("returns", episodes.returns, episodes.draws.size)
        self.check_bound()
        previous_steps = self._steps_since_fit
        self._count_episodes(episodes)
        if (
            not self._transition_batches
            and previous_steps < _ROLLOUT_TIMEOUT_STEPS <= self._steps_since_fit
        ):
            warnings.warn(
                f"VDS has received no rollout in {_ROLLOUT_TIMEOUT_STEPS:,} steps, and samples "
                "uniformly until it does: call its learn method after each rollout, or pass a "
                "VDSCallback to Stable-Baselines3",
                stacklevel=2,
            )

    def learn(
        self,
        rollout: Rollout,
        policy: Callable[[Array], Any],
        action_space: gym.Space[Any],
        agent_discount: float | None = None,
    ) -> None:
        """Fit the ensemble to the recent rollouts, and weight new candidates by disagreement.

        Args:
            rollout: The agent's latest transitions.
            policy: A function from a batch of observations, of any size, to their actions.
            action_space: The action space of one environment: a Box or a Discrete.
            agent_discount: Sets `discount`, unless the constructor received one. Without
                either, the discount is 0.95.

        Raises:
            ValueError: If the rollout, the policy's actions or the first observations are
                invalid. The ensemble and the stored rollouts are then unchanged.
        """
        self.check_bound()
        if agent_discount is not None:
            agent_discount = validation.validate_number("agent_discount", agent_discount, 0, 1)
        batch = to_transition_batch(rollout, action_space)
        if self._transition_batches and get_row_shapes(batch) != get_row_shapes(
            self._transition_batches[0]
        ):
            raise ValueError(
                "the observations and actions must match earlier rollouts: expected row shapes "
                f"{get_row_shapes(self._transition_batches[0])}, got {get_row_shapes(batch)}"
            )
        starts = self._merge_start_observations(rollout)

        def build_policy_inputs(observations: Array) -> Array:
            return build_ensemble_inputs(observations, policy(observations), action_space)

        # Run everything that can raise before changing the learned state.
        batches = [*self._transition_batches, batch][-self.rollouts :]
        transitions = TransitionBatch(*map(np.concatenate, zip(*batches, strict=True)))
        shape = self.iterations, self.members, self.batch_size
        pool = self.rng.permutation(len(transitions.rewards))[
            : math.ceil(math.prod(shape) / _TRANSITION_REUSE)
        ]
        pool_indices = self.rng.integers(len(pool), size=shape)
        rows, next_inputs = (
            pool[pool_indices],
            build_policy_inputs(transitions.next_observations[pool])[pool_indices],
        )
        contexts = self.space.sample(self.candidates, self.rng)
        first_observations = self._build_first_observations(
            contexts, starts, batch.next_observations.shape[1:]
        )
        first_inputs = (
            None if first_observations is None else build_policy_inputs(first_observations)
        )

        ensemble = self.ensemble or self._create_ensemble(batch, self.rng)
        self.ensemble, self._transition_batches, self._starts = ensemble, batches, starts
        if agent_discount is not None and not self._has_explicit_discount:
            self.discount = agent_discount
        self._loss = self._train_ensemble(ensemble, transitions, rows, next_inputs)
        if first_inputs is not None:
            values = ensemble(np.tile(first_inputs, (self.members, 1, 1)))
            self._contexts, self._disagreement = contexts, values[..., 0].astype(float).std(0)
            self._sampled_contexts = self.space.example
        self._record_fit()

    def stats(self) -> dict[str, float]:
        stats = super().stats()
        disagreement = float(self._disagreement.sum()) / max(len(self._disagreement), 1)
        return stats | {"disagreement": disagreement, "loss": self._loss}

    def state(self) -> State:
        return super().state() | {
            "ensemble": self.ensemble.state() if self.ensemble else {},
            "replays": {
                str(age): dump_replay(batch) for age, batch in enumerate(self._transition_batches)
            },
            "starts": self._starts,
            "handed_out": self._sampled_contexts,
            "contexts": self._contexts,
            "disagreement": self._disagreement,
            "loss": self._loss,
        }

    def restore(self, state: State) -> None:
        saved = state.get("replays", {})
        batches = [restore_transition_batch(saved[str(age)]) for age in range(len(saved))]
        example = np.empty((0, state["starts"].shape[1]), np.float32)
        starts = validate_finite_array(example, state["starts"], "first observations")
        ensemble = None
        if batches:
            shapes_match = (
                not len(starts) or starts.shape[1:] == batches[0].next_observations.shape[1:]
            )
            if len(set(map(get_row_shapes, batches))) > 1 or not shapes_match:
                raise ValueError("the saved observations differ in shape")
            template = self._create_ensemble(batches[0], np.random.default_rng(0))
            ensemble = template.restored(state["ensemble"])
        sampled_contexts, contexts = (
            self.space.checked(state[name]) for name in ("handed_out", "contexts")
        )
        disagreement = validate_finite_array(
            self._disagreement, state["disagreement"], "disagreements"
        )
        if len(disagreement) != len(contexts) or (disagreement < 0).any():
            raise ValueError(
                "the saved disagreements must be non-negative and one per candidate, got "
                f"{len(disagreement)} for {len(contexts)} candidates"
            )
        loss = float(state["loss"])
        super().restore(state)
        self.ensemble, self._transition_batches, self._starts, self._loss = (
            ensemble,
            batches,
            starts,
            loss,
        )
        self._sampled_contexts, self._contexts, self._disagreement = (
            sampled_contexts,
            contexts,
            disagreement,
        )

    def _sample_batch(self, n: int) -> Draws:
        total = self._disagreement.sum()
        if not total > 0:
            return self.space.draw(n, self.rng)
        return self.space.draws_of(self.rng.choice(self._contexts, n, p=self._disagreement / total))

    def _create_ensemble(self, batch: TransitionBatch, rng: np.random.Generator) -> "MLPEnsemble":
        from gym_atlas.wrappers.curricula.contextual.exploration.mlp_ensemble import (
            MLPEnsemble,  # which imports torch
        )

        widths = batch.inputs.shape[1], *[self.width] * _HIDDEN_LAYERS, 1
        return MLPEnsemble(
            self.members, widths, rng, negative_slope=None, learning_rate=self.learning_rate
        )

    def _train_ensemble(
        self, ensemble: "MLPEnsemble", transitions: TransitionBatch, rows: Array, next_inputs: Array
    ) -> float:
        """Take a gradient step per `(members, batch_size)` block of `rows`. Return the loss."""
        inputs, rewards = transitions.inputs[rows], transitions.rewards[rows][..., None]
        discounts = np.float32(self.discount) * ~transitions.terminated[rows][..., None]
        errors = np.empty_like(rewards)
        for step in range(len(rows)):
            targets = rewards[step] + discounts[step] * ensemble(next_inputs[step])
            errors[step] = ensemble(inputs[step]) - targets
            ensemble.apply_gradients(errors[step] * (2 / self.batch_size))
        return float(np.square(errors, dtype=float).mean())

    def _merge_start_observations(self, rollout: Rollout) -> Array:
        """Return the stored first observations plus the rollout's, unless a function gives them."""
        is_first = validate_per_episode("is_first", rollout.is_first, len(rollout.observations)) > 0
        if self.start_observations is not None or not is_first.any():
            return self._starts
        new_starts = np.asarray(rollout.observations, np.float32)[is_first]
        if len(self._starts):
            return np.concatenate([self._starts, new_starts])[-_MAX_STARTS:]
        if not self._end_with_contexts(new_starts):
            raise ValueError(
                "the first observations do not end with contexts that this VDS sampled: pass "
                "start_observations=, a function from contexts to their first observations"
            )
        return new_starts[-_MAX_STARTS:]

    def _end_with_contexts(self, observations: Array) -> bool:
        dimension = self.space.dimension
        if observations.ndim != 2 or observations.shape[1] < dimension:
            return False
        contexts = self._sampled_contexts.astype(np.float32)
        suffixes = observations[:, -dimension:]
        return not set(map(bytes, suffixes)).isdisjoint(map(bytes, contexts))

    def _build_first_observations(
        self, contexts: Array, starts: Array, shape: tuple[int, ...]
    ) -> Array | None:
        """Return a first observation per context, or None if no episode start was observed."""
        if self.start_observations is not None:
            observations = self.start_observations(contexts.copy())
            return validate_finite_rows(
                "start_observations(contexts)", observations, (len(contexts), *shape)
            )
        if not len(starts):
            return None
        first_observations = self.rng.choice(starts, len(contexts))
        first_observations[:, -self.space.dimension :] = contexts
        return first_observations
