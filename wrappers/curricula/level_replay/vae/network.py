"""The networks of `LevelVAE`, and their training. Importing this imports torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_atlas.utils.extras import explain_missing_extra
from gym_atlas.utils.jit import Array

with explain_missing_extra("baselines"):
    import torch
    from torch import Tensor, nn
    from torch.nn import functional

LATENT_SIZE = 1024
_WIDTH, _GRAPH_WIDTH, _GRAPH_DEPTH = 256, 12, 3
_BATCH_SIZE, _LEARNING_RATE = 64, 4e-4
_LAYOUT_WEIGHT, _CHOICE_WEIGHT, _KL_WEIGHT = 0.04, 0.013, 0.0448
_MIN_DEVIATION = 1e-5


class TrainingExamples(NamedTuple):
    """Encoded levels, one per row.

    Attributes:
        cells: The encoder's input, shape `(levels, height, width, features)`.
        layouts: Target probabilities, shape `(levels, classes, cells)`; 0 outside a level.
        choices: The target category of each head, shape `(levels, heads)`.
    """

    cells: Array
    layouts: Array
    choices: Array


class Decoder(nn.Sequential):
    """Maps latent vectors to logits: those of the layout, then those of each head."""

    def __init__(self, outputs: int) -> None:
        super().__init__(
            *_create_hidden_layer(LATENT_SIZE, _WIDTH), *_create_hidden_layer(_WIDTH, _WIDTH)
        )
        self.append(nn.Linear(_WIDTH, outputs))

    @classmethod
    def restored(cls, outputs: int, weights: dict[str, Array]) -> "Decoder":
        """Create a decoder in evaluation mode from a result of `get_weights`."""
        if not all(np.isfinite(weight).all() for weight in weights.values()):
            raise ValueError("the decoder's weights are not finite")
        with torch.random.fork_rng([]):
            decoder = cls(outputs)
        decoder.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
        return decoder.eval()

    def get_weights(self) -> dict[str, Array]:
        return {name: weight.numpy() for name, weight in self.state_dict().items()}

    @torch.no_grad()
    def compute_logits(self, points: Array) -> Array:
        return np.asarray(self(torch.from_numpy(points)).numpy())


class _Encoder(nn.Module):
    """A graph isomorphism network on the grid. It maps all layers' outputs to a Gaussian."""

    def __init__(self, height: int, width: int, features: int) -> None:
        super().__init__()
        inputs = [features, *[_GRAPH_WIDTH] * (_GRAPH_DEPTH - 1)]
        self.graph_layers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(size, _GRAPH_WIDTH), nn.ReLU(), nn.Linear(_GRAPH_WIDTH, _GRAPH_WIDTH)
            )
            for size in inputs
        )
        flat_size = height * width * (features + _GRAPH_DEPTH * _GRAPH_WIDTH)
        self.gaussian = nn.Sequential(
            *_create_hidden_layer(flat_size, _WIDTH), nn.Linear(_WIDTH, 2 * LATENT_SIZE)
        )

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        layers = [cells]
        for graph_layer in self.graph_layers:
            layers.append(graph_layer(_sum_neighbours(layers[-1])).relu())
        means, raw_deviations = self.gaussian(torch.cat(layers, 3).flatten(1)).chunk(2, 1)
        return means, functional.softplus(raw_deviations) + _MIN_DEVIATION


def train_vae(
    examples: TrainingExamples, options: Sequence[int], updates: int, seed: int
) -> tuple[Decoder, Array, Array]:
    """Train a VAE. Return its decoder, and each example's latent mean and standard deviation."""
    # A curriculum may call this inside its learner's `no_grad` or `inference_mode`.
    with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        cells, layouts, choices = map(torch.from_numpy, examples)
        encoder, decoder = _Encoder(*cells.shape[1:]), Decoder(layouts[0].numel() + sum(options))
        parameters = [*encoder.parameters(), *decoder.parameters()]
        optimiser = torch.optim.Adam(parameters, _LEARNING_RATE, fused=True)
        epochs = [
            torch.randperm(len(cells)) for _ in range(updates * _BATCH_SIZE // len(cells) + 1)
        ]
        for rows in torch.split(torch.cat(epochs), _BATCH_SIZE)[:updates]:
            means, deviations = encoder(cells[rows].float())
            logits = decoder(means + deviations * torch.randn_like(means))
            loss = _compute_reconstruction_loss(logits, layouts[rows], choices[rows], options)
            divergence = (means**2 + deviations**2 - 1) / 2 - deviations.log()
            optimiser.zero_grad()
            (loss + _KL_WEIGHT * divergence.mean()).backward()
            optimiser.step()
    with torch.no_grad():
        encoded_batches = [
            encoder.eval()(batch.float()) for batch in torch.split(cells, _BATCH_SIZE)
        ]
    means, deviations = map(torch.cat, zip(*encoded_batches, strict=True))
    return decoder.eval(), means.numpy(), deviations.numpy()


def _compute_reconstruction_loss(
    logits: Tensor, layouts: Tensor, choices: Tensor, options: Sequence[int]
) -> Tensor:
    layout, *heads = logits.split_with_sizes([layouts[0].numel(), *options], 1)
    layout_loss = -(layouts * layout.reshape(layouts.shape).log_softmax(1)).sum() / layouts.sum()
    choice_loss = sum(map(functional.cross_entropy, heads, choices.T))
    return _LAYOUT_WEIGHT * layout_loss + _CHOICE_WEIGHT * choice_loss


def _sum_neighbours(cells: Tensor) -> Tensor:
    """Add to each cell's features those of its four neighbours."""
    features = cells.shape[3]
    kernel = torch.tensor([[0.0, 1, 0], [1, 1, 1], [0, 1, 0]]).expand(features, 1, 3, 3)
    return functional.conv2d(cells.movedim(3, 1), kernel, padding=1, groups=features).movedim(1, 3)


def _create_hidden_layer(inputs: int, outputs: int) -> tuple[nn.Module, ...]:
    return nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()
