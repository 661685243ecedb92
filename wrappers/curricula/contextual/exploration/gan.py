"""GoalGAN's least-squares GAN. Importing this imports torch."""

import numpy as np

from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula.contextual.exploration.mlp_ensemble import MLPEnsemble

_RMSPROP_BETAS = (0.0, 0.99)
_NEGATIVE_SLOPE = 0.2


class GAN:
    """A GAN that generates points of the unit cube similar to the positively labelled ones."""

    def __init__(self, dimension: int, learning_rate: float, rng: np.random.Generator) -> None:
        self.dimension = dimension
        self.generator = MLPEnsemble(
            1,
            (dimension, 256, 256, dimension),
            rng,
            negative_slope=0.0,
            learning_rate=learning_rate,
            betas=_RMSPROP_BETAS,
        )
        self.discriminator = MLPEnsemble(
            1,
            (dimension, 128, 128, 1),
            rng,
            negative_slope=_NEGATIVE_SLOPE,
            learning_rate=learning_rate,
            betas=_RMSPROP_BETAS,
        )

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return `n` generated points of the unit cube, shape `(n, dimension)`."""
        return np.asarray((self._generate_points(n, rng).reshape(n, -1) + 1) / 2)

    def train(
        self,
        points: Array,
        labels: Array,
        iterations: int,
        batch_size: int,
        rng: np.random.Generator,
    ) -> None:
        """Update both networks `iterations` times, on `batch_size` real and generated points."""
        reals = (2 * points[None] - 1).astype(np.float32)
        signs = np.where(labels, 1, -1)
        targets = np.full((1, 2 * batch_size, 1), -1, np.float32)
        for rows in rng.integers(len(points), size=(iterations, batch_size)):
            fakes = self._generate_points(batch_size, rng)
            targets[0, :batch_size, 0] = signs[rows]
            predictions = self.discriminator(np.concatenate([reals[:, rows], fakes], axis=1))
            self.discriminator.apply_gradients((predictions - targets) * (2 / batch_size))

            output_gradients = (self.discriminator(fakes) - 1) * (2 / batch_size)
            fake_gradients = self.discriminator.backward(output_gradients, store_gradients=False)
            self.generator.apply_gradients(fake_gradients * (1 - fakes**2))

    def _generate_points(self, n: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((1, n, self.dimension), np.float32)
        return np.asarray(np.tanh(self.generator(noise)))
