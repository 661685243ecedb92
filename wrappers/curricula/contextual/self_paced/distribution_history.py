"""The history of sampling distributions, for importance weighting of delayed episodes."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from gym_atlas.distributions import Cauchy, Distribution, Elliptical, Gaussian
from gym_atlas.storage.states import State, validate_array
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.spaces import ContextSpace

FAMILIES: dict[str, type[Elliptical]] = {"cauchy": Cauchy, "gaussian": Gaussian}

_MAX_GENERATIONS = 1024
_SAMPLE_COUNT = 1000


@dataclass(frozen=True)
class UniformDistribution:
    """The uniform distribution on a space's box, which an `initial` or `target` of None denotes."""

    space: ContextSpace

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.space.sample(n, rng)

    def log_density(self, points: Array) -> Array:
        log_volume = np.log(self.space.high - self.space.low).sum()
        return np.where(self.space.contains_points(points), -log_volume, -np.inf)


def get_family(name: str) -> type[Elliptical]:
    """Return the distribution class for `name`: "cauchy" or "gaussian"."""
    return FAMILIES[validation.validate_choice("family", name, FAMILIES)]


def approximate_distribution(
    distribution: Distribution, family: type[Elliptical], space: ContextSpace
) -> Elliptical:
    """Approximate `distribution` in `family`, by location and scale or by median and quartiles."""
    if isinstance(distribution, Elliptical):
        return family(distribution.location, distribution.factor)
    samples = distribution.sample(_SAMPLE_COUNT, np.random.default_rng(0))
    lower, median, upper = np.quantile(samples, [0.25, 0.5, 0.75], axis=0)
    return family(median, np.maximum((upper - lower) / 2, 1e-6 * (space.high - space.low)))


class TruncatedDistribution:
    """A distribution truncated to the space's box, with a Monte Carlo normalising constant."""

    def __init__(self, distribution: Distribution, space: ContextSpace) -> None:
        self.distribution = distribution
        # The same random numbers every time, so that their errors cancel in a ratio of densities.
        inside_count = space.contains_points(
            distribution.sample(_SAMPLE_COUNT, np.random.default_rng(0))
        ).sum()
        self._log_mass = math.log(max(inside_count, 1) / _SAMPLE_COUNT)

    def log_density(self, contexts: Array) -> Array:
        return self.distribution.log_density(contexts) - self._log_mass


class DistributionHistory:
    """The most recent generations of a distribution that a curriculum updates."""

    def __init__(self, space: ContextSpace, first: Elliptical, generation: int = 0) -> None:
        self.space = space
        self.latest = first
        self.generation = generation
        self._distributions = {generation: TruncatedDistribution(first, space)}

    @property
    def truncated(self) -> TruncatedDistribution:
        return self._distributions[self.generation]

    def append_distribution(self, distribution: Elliptical) -> None:
        """Add `distribution` as a new generation, unless it is already `latest`."""
        if distribution is not self.latest:
            generation = self.generation + 1
            history = self._distributions | {
                generation: TruncatedDistribution(distribution, self.space)
            }
            history.pop(generation - _MAX_GENERATIONS, None)
            # One statement, so that an interrupt cannot separate them.
            self.latest, self.generation, self._distributions = distribution, generation, history

    def compute_log_ratios(
        self, current: TruncatedDistribution, contexts: Array, generations: Array
    ) -> Array:
        """Return `log(current / source)` at each context, or -inf if its source was evicted."""
        ratios = np.array(current.log_density(contexts))
        for generation in set(generations.tolist()):
            rows, source = generations == generation, self._distributions.get(generation)
            if source is current:
                ratios[rows] = 0
            else:
                ratios[rows] -= source.log_density(contexts[rows]) if source else np.inf
        return ratios

    def stats(self, prefix: str) -> dict[str, float]:
        scales = np.linalg.norm(self.latest.factor, axis=1)
        return {
            f"{prefix}{name}/{parameter}": float(values[axis])
            for axis, name in enumerate(self.space.names)
            for parameter, values in (("location", self.latest.location), ("scale", scales))
        }

    def state(self) -> State:
        distributions = [
            cast(Elliptical, source.distribution) for source in self._distributions.values()
        ]
        return {
            "family": type(self.latest).__name__,
            "generation": self.generation,
            "locations": np.array([distribution.location for distribution in distributions]),
            "factors": np.array([distribution.factor for distribution in distributions]),
        }

    def restored(self, state: State) -> "DistributionHistory":
        family = type(self.latest)
        if str(state["family"]) != family.__name__:
            raise ValueError(f"saved with the {state['family']} family, not {family.__name__}")
        locations = validate_array(self.latest.location[None], state["locations"], "locations")
        factors = validate_array(self.latest.factor[None], state["factors"], "scales")
        count = validation.validate_integer(
            "the saved generations", len(locations), 1, _MAX_GENERATIONS
        )
        last_generation = validation.validate_integer(
            "the saved generation", state["generation"].item(), count - 1, 2**62
        )
        first, *others = (family(*pair) for pair in zip(locations, factors, strict=True))
        history = DistributionHistory(self.space, first, last_generation - count + 1)
        for distribution in others:
            history.append_distribution(distribution)
        return history
