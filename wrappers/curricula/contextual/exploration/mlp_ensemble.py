"""The small networks of GoalGAN and VDS. Importing this imports torch."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from gym_atlas.storage.states import State
from gym_atlas.utils.extras import explain_missing_extra
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula.contextual.exploration.base import validate_finite_array

with explain_missing_extra("baselines"):
    import torch
    from torch.optim.adam import adam


class MLPEnsemble:
    """MLPs of one architecture that run in parallel on `(network_count, rows, width)` arrays.

    At these sizes, autograd and per-layer tensors cost more than the arithmetic. So all weights
    are stored in one vector, which takes one fused Adam step, and `backward` is written out.

    Args:
        network_count: The number of networks.
        widths: The layer widths from the input to the output, which is linear.
        rng: The generator for the initial weights.
        negative_slope: The slope of the leaky ReLU hidden units, or None for tanh units.
        learning_rate: Adam's learning rate.
        betas: Adam's betas. With `betas[0] == 0`, Adam is RMSprop with bias correction.
    """

    def __init__(
        self,
        network_count: int,
        widths: Sequence[int],
        rng: np.random.Generator,
        *,
        negative_slope: float | None,
        learning_rate: float,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self.negative_slope, self.learning_rate, self.betas = negative_slope, learning_rate, betas
        # A layer has one row per input and a row of biases, initialised as in torch.nn.Linear.
        self._shapes = [
            (network_count, inputs + 1, outputs) for inputs, outputs in pairwise(widths)
        ]
        layers = [rng.uniform(-1, 1, shape) / np.sqrt(shape[1] - 1) for shape in self._shapes]
        weights = np.concatenate([layer.ravel() for layer in layers], dtype=np.float32)
        self._set_vectors(np.stack([weights, 0 * weights, 0 * weights]), 0)

    def __call__(self, inputs: Array) -> Array:
        """Return the outputs, and cache the activations for `backward`."""
        self._inputs = [_to_tensor(inputs)]
        for weights, biases in self.layers[:-1]:
            hidden = torch.baddbmm(biases, self._inputs[-1], weights)
            if self.negative_slope is None:
                np.tanh(view := hidden.numpy(), out=view)  # several times as fast as torch's
            else:
                torch.nn.functional.leaky_relu_(hidden, self.negative_slope)
            self._inputs.append(hidden)
        weights, biases = self.layers[-1]
        return torch.baddbmm(biases, self._inputs[-1], weights).numpy()

    def backward(self, output_gradients: Array, *, store_gradients: bool = True) -> Array:
        """Backpropagate through the last call, and return the gradients of its inputs.

        With `store_gradients`, also write the gradients of the weights to `gradients`.
        """
        gradient = _to_tensor(output_gradients)
        for depth in reversed(range(len(self.layers))):
            inputs = self._inputs[depth]
            if store_gradients:
                weight_gradients, bias_gradients = self.gradients[depth]
                torch.bmm(inputs.mT, gradient, out=weight_gradients)
                torch.sum(gradient, 1, keepdim=True, out=bias_gradients)
            gradient = torch.bmm(gradient, self.layers[depth][0].mT)
            if depth and self.negative_slope is None:
                gradient = torch.ops.aten.tanh_backward.default(gradient, inputs)
            elif depth:
                gradient = torch.ops.aten.leaky_relu_backward.default(
                    gradient, inputs, self.negative_slope, True
                )
        return gradient.numpy()

    def apply_gradients(self, output_gradients: Array) -> None:
        """Take one Adam step, given the loss gradients with respect to the last call's outputs."""
        self.backward(output_gradients)
        weights, first_moments, second_moments = self._vectors
        adam(
            [weights],
            [self._gradient],
            [first_moments],
            [second_moments],
            [],
            [self._steps],
            fused=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=self.learning_rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def state(self) -> State:
        return {"vectors": torch.stack(self._vectors).numpy(), "steps": int(self._steps)}

    def restored(self, state: State) -> Self:
        """Return a copy of this ensemble with the saved weights and optimiser state."""
        vectors = validate_finite_array(self.state()["vectors"], state["vectors"], "networks")
        if len(vectors) != len(self._vectors) or vectors[-1].min() < 0 or state["steps"] < 0:
            raise ValueError(
                f"the saved optimiser needs {len(self._vectors)} vectors, with non-negative "
                "second moments and step count"
            )
        ensemble = copy.copy(self)
        ensemble._set_vectors(vectors, int(state["steps"]))
        return ensemble

    def __setstate__(self, attributes: State) -> None:
        """Rebuild the layers as views of the weight vector, since pickling does not keep views."""
        vars(self).update(attributes)
        self._set_vectors(**self.state())

    @torch.inference_mode(False)  # inference tensors cannot be updated outside that mode
    def _set_vectors(self, vectors: Array, steps: int) -> None:
        self._vectors = [_to_tensor(vector).clone() for vector in vectors]
        self._gradient, self._steps = (
            torch.zeros_like(self._vectors[0]),
            _to_tensor(np.array(steps)),
        )
        self.layers, self.gradients = (
            self._split_layers(self._vectors[0]),
            self._split_layers(self._gradient),
        )

    def _split_layers(self, vector: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Return views of each layer's weights and biases, all contiguous."""
        layers, start = [], 0
        for network_count, rows, outputs in self._shapes:
            layer = vector[start : (start := start + network_count * rows * outputs)]
            weights, biases = layer[: -network_count * outputs], layer[-network_count * outputs :]
            layers.append(
                (weights.view(network_count, -1, outputs), biases.view(network_count, 1, outputs))
            )
        return layers


def _to_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.asarray(array, np.float32))
