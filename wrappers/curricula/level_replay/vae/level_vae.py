"""A variational autoencoder that generates levels by interpolating between training levels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from gym_atlas.levels.level import Level
from gym_atlas.levels.packed import HEADER
from gym_atlas.problems.problem import Problem
from gym_atlas.storage.files import PathLike
from gym_atlas.storage.states import State, open_state, save_state, validate_array
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula.level_replay.vae.level_code import LevelCodec

if TYPE_CHECKING:
    from gym_atlas.wrappers.curricula.level_replay.vae.network import Decoder

DEFAULT_UPDATES = 1600
"""The paper's 200 epochs of 512 levels."""

_KIND, _VERSION = "level VAE", 1
_COLLINEAR_COSINE = 0.955

# A trainer may create its curriculum several times, and should fit the VAE only once.
_VAE_CACHE: WeakValueDictionary[Any, "LevelVAE"] = WeakValueDictionary()


class LevelVAE:
    """An immutable variational autoencoder of levels.

    Create one with `fit` or `load`. Both require torch.

    Attributes:
        levels: The distinct training levels.
        rows: A mapping from each of those levels to its index in `levels`.
        updates: The number of gradient steps of the fit.
        seed: The seed of the fit.
    """

    def __init__(
        self,
        levels: Sequence[Level],
        decoder: "Decoder",
        means: Array,
        deviations: Array,
        updates: int,
        seed: int,
    ) -> None:
        self.levels, self.updates, self.seed = tuple(levels), updates, seed
        self.rows = {level: row for row, level in enumerate(levels)}
        self._codec, self._decoder = LevelCodec(levels), decoder
        self._means, self._deviations = means, deviations
        _VAE_CACHE.setdefault((self.levels, updates, seed), self)

    @classmethod
    def fit(cls, levels: Any, updates: int = DEFAULT_UPDATES, seed: int = 0) -> "LevelVAE":
        """Train a VAE, or return an existing one that was fitted with the same arguments.

        Args:
            levels: Levels, or problems whose levels are used, in an iterable or a mapping.
            updates: The number of gradient steps, each on a batch of 64.
            seed: The seed for initialisation and training.

        Returns:
            The fitted VAE.

        Raises:
            ValueError: If `levels` is empty or contains another type, or a number is invalid.
        """
        from gym_atlas.wrappers.curricula.level_replay.vae.network import (
            TrainingExamples,
            train_vae,
        )

        levels = _get_distinct_levels(levels)
        updates, seed = (
            validation.validate_integer("updates", updates, 1),
            validation.validate_integer("seed", seed, 0),
        )
        if (cached := _VAE_CACHE.get((levels, updates, seed))) is not None:
            return cached
        codec = LevelCodec(levels)
        examples = TrainingExamples(*map(np.stack, zip(*map(codec.encode, levels), strict=True)))
        return cls(levels, *train_vae(examples, codec.options, updates, seed), updates, seed)

    def between(self, first: Level, second: Level, points: int = 6, seed: int = 0) -> list[Level]:
        """Sample levels at evenly spaced latent points from one training level to another.

        Args:
            first: The level at the start, one of `levels`.
            second: The level at the end, one of `levels`.
            points: The number of points including both ends, at least 2.
            seed: The seed for sampling.

        Returns:
            One level per point.

        Raises:
            ValueError: If the VAE was not fitted to `first` or `second`.
        """
        fractions = np.linspace(0, 1, validation.validate_integer("points", points, 2))
        first_indices, second_indices = self.get_level_indices([first, second])[:, None].repeat(
            points, 1
        )
        return _unpack_levels(
            *self.interpolate_levels(
                first_indices,
                second_indices,
                fractions,
                np.random.default_rng(validation.validate_seed(seed)),
            )
        )

    def get_level_indices(self, levels: Iterable[Level]) -> Array:
        """Return each level's index in `self.levels`, or raise ValueError if one is absent."""
        try:
            return np.array([self.rows[level] for level in levels])
        except KeyError as error:
            raise ValueError(f"this VAE was not fitted to {error}") from None

    def interpolate_levels(
        self,
        first_indices: Array,
        second_indices: Array,
        fractions: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Sample levels at `fractions` between pairs of levels. Return the grids and headers."""
        fractions = fractions.astype(np.float32)[:, None]
        means = interpolate_spherically(
            self._means[first_indices], self._means[second_indices], fractions
        )
        deviations = (1 - fractions) * self._deviations[
            first_indices
        ] + fractions * self._deviations[second_indices]
        latents = means + deviations * rng.standard_normal(means.shape, np.float32)
        return self._codec.decode(self._decoder.compute_logits(latents), rng)

    def save(self, path: PathLike) -> None:
        """Write the VAE and its training levels to a versioned file, atomically.

        Args:
            path: The output file.
        """
        save_state(path, _KIND, _VERSION, self.state())

    @classmethod
    def load(cls, path: PathLike) -> "LevelVAE":
        """Load a VAE from a file that `save` wrote.

        Args:
            path: The input file.

        Returns:
            The VAE.

        Raises:
            ValueError: If the file is invalid.
        """
        with open_state(path, _KIND, _VERSION) as state:
            return cls.restored(state)

    def state(self) -> State:
        """Return the arrays and numbers that `save` writes."""
        grids = np.zeros((len(self.levels), *self._codec.sizes.max(0)), np.uint8)
        headers = np.zeros(len(grids), HEADER)
        for row, level in enumerate(self.levels):
            grids[row, : level.height, : level.width] = level.grid
            headers[row] = level.width, level.height, *level.position, level.direction, level.pocket
        return {
            "grids": grids,
            "headers": headers,
            "decoder": self._decoder.get_weights(),
            "gaussians": np.stack([self._means, self._deviations], 1),
            "updates": self.updates,
            "seed": self.seed,
        }

    @classmethod
    def restored(cls, state: State) -> "LevelVAE":
        """Create a VAE from a saved state.

        Args:
            state: A result of `state()`.

        Returns:
            The VAE.

        Raises:
            ValueError: If `state` is invalid.
        """
        from gym_atlas.wrappers.curricula.level_replay.vae.network import LATENT_SIZE, Decoder

        headers = validate_array(np.zeros(0, HEADER), state["headers"], "headers")
        levels = _get_distinct_levels(_unpack_levels(state["grids"], headers))
        gaussians = validate_array(
            np.zeros((0, 2, LATENT_SIZE), np.float32), state["gaussians"], "Gaussians"
        )
        if len(gaussians) != len(levels) or not np.isfinite(gaussians).all():
            raise ValueError(
                f"the saved Gaussians must be finite and one per level, got {len(gaussians)} "
                f"for {len(levels)} levels"
            )
        decoder = Decoder.restored(LevelCodec(levels).outputs, state["decoder"])
        updates, seed = int(state["updates"]), int(state["seed"])
        return cls(levels, decoder, gaussians[:, 0], gaussians[:, 1], updates, seed)


def interpolate_spherically(starts: Array, ends: Array, fractions: Array) -> Array:
    """Interpolate spherically between rows, or linearly where they are nearly collinear."""
    norms = np.linalg.norm(starts, axis=1) * np.linalg.norm(ends, axis=1)
    cosines = ((starts * ends).sum(1) / np.maximum(norms, 1e-12))[:, None]
    is_collinear = np.abs(cosines) > _COLLINEAR_COSINE
    angles = np.arccos(np.where(is_collinear, 0, cosines))
    start_weights, end_weights = (
        np.where(is_collinear, weight, np.sin(weight * angles) / np.sin(angles))
        for weight in (1 - fractions, fractions)
    )
    return np.asarray(start_weights * starts + end_weights * ends)


def _get_distinct_levels(levels_or_problems: Any) -> tuple[Level, ...]:
    items = (
        levels_or_problems.values()
        if isinstance(levels_or_problems, Mapping)
        else levels_or_problems
    )
    item_list = list(items) if isinstance(items, Iterable) else [items]
    levels = [item.level if isinstance(item, Problem) else item for item in item_list]
    if not levels or not all(isinstance(item, Level) for item in levels):
        raise ValueError(f"expected one or more levels or problems, got {levels_or_problems!r}")
    return tuple(dict.fromkeys(levels))


def _unpack_levels(grids: Array, headers: Array) -> list[Level]:
    return [
        Level(grid[:height, :width], (x, y), direction, pocket)
        for grid, (width, height, x, y, direction, pocket) in zip(
            grids, headers.tolist(), strict=True
        )
    ]
