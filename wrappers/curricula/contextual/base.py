"""The base class of curricula over contexts."""

from typing import cast

import numpy as np

from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula.base import Curriculum
from gym_atlas.wrappers.records import Episodes, validate_per_episode
from gym_atlas.wrappers.spaces import ContextSpace, ProblemSpace, SamplerSpace


class ContextCurriculum(Curriculum):
    """Base class of curricula on a `ContextSpace`.

    Args:
        space: The context space. If None, the wrapper binds its environment's.
        discount: The discount factor of the returns. Below 1, `needs` includes "rewards".
        seed: The seed for sampling.

    Raises:
        ValueError: If `space` is not a `ContextSpace`, or `discount` is not from 0 to 1.
    """

    def __init__(
        self, space: ProblemSpace | None = None, *, discount: float = 1.0, seed: int | None = None
    ) -> None:
        self.discount = validation.validate_number("discount", discount, 0, 1)
        if self.discount < 1:
            self.needs = self.needs | {"rewards"}
        super().__init__(space, seed=seed)

    @property
    def space(self) -> ContextSpace:
        return cast(ContextSpace, self.check_bound())

    def bind(self, space: ProblemSpace) -> None:
        if not isinstance(space, ContextSpace):
            raise ValueError(
                f"{type(self).__name__} needs a ContextSpace(low, high) as its first argument, "
                f"got a {type(space).__name__}"
            )
        super().bind(space)

    def returns(self, episodes: Episodes) -> Array:
        """Compute the discounted return of each episode.

        Args:
            episodes: Episodes on contexts that this curriculum sampled.

        Returns:
            An array of shape `(episodes.draws.size,)`.

        Raises:
            ValueError: If the contexts, returns or rewards are malformed.
        """
        size = episodes.draws.size
        if len(self.space.checked(episodes.draws.problems)) != size:
            raise ValueError(
                f"episodes.draws must come from a curriculum: expected {size} contexts, one per "
                f"metadata row, got {len(episodes.draws.problems)}"
            )
        if self.discount == 1 or not size:
            return validate_per_episode("returns", episodes.returns, size)
        if isinstance(self.space, SamplerSpace):
            # Per-step rewards include shaping, and a sampled task rewards only its last step.
            factors = self.discount ** (validate_per_episode("lengths", episodes.lengths, size) - 1)
            return np.asarray(validate_per_episode("returns", episodes.returns, size) * factors)
        return compute_discounted_returns(episodes, self.discount)


def compute_discounted_returns(episodes: Episodes, discount: float) -> Array:
    """Return the discounted sum of each episode's rewards, or raise if one is not finite."""
    rewards = np.asarray(episodes.rewards if episodes.env_rewards is None else episodes.env_rewards)
    size = episodes.draws.size
    if rewards.ndim != 2 or len(rewards) != size:
        raise ValueError(
            f"a discount needs rewards of shape ({size}, steps), got shape {rewards.shape}"
        )
    return validate_per_episode("returns", rewards @ discount ** np.arange(rewards.shape[1]), size)
