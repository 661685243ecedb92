"""The reference network, which is the default."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

from gym_atlas.baselines.encoder.graphs import GraphBatch
from gym_atlas.baselines.encoder.modules import TaskEmbeddings, TaskGraphNetwork
from gym_atlas.baselines.memory.visit_memory import count_auxiliary_features
from gym_atlas.baselines.networks.base import (
    Agent,
    AgentConfig,
    NetworkInputs,
    create_autocast,
    get_compute_dtype,
)
from gym_atlas.baselines.networks.unlock_subgoals import UnlockSubgoals
from gym_atlas.engine.physics import NUM_ACTIONS


class ReferenceAgent(Agent):
    """Encodes the view with task-dependent tile embeddings from the graph network."""

    stored_attributes: ClassVar[Mapping[str, str]] = {
        "graph": "graph",
        "errands": "unlock_subgoals",
        "reader": "input_layer",
        "mixer": "hidden_layer",
        "head": "head",
        "outputs": "outputs",
    }

    def __init__(self, config: AgentConfig, view_size: int) -> None:
        super().__init__(config, view_size)
        self.graph = TaskGraphNetwork(config.graph_width, config.graph_depth)
        self.unlock_subgoals = UnlockSubgoals(self.graph.channels)
        auxiliary_size = count_auxiliary_features(view_size) + config.route_feature_count
        input_size = view_size**2 * self.graph.channels + config.graph_width + auxiliary_size
        self.input_layer = nn.Linear(input_size, config.width)
        self.hidden_layer = nn.Linear(config.width, config.head_width + 2 * config.memory)
        self.head = nn.Linear(config.head_width + config.memory, config.head_width)
        self.outputs = nn.Linear(config.head_width, NUM_ACTIONS + 1)
        for layer, gain in [
            (self.input_layer, 1.4),
            (self.hidden_layer, 1.4),
            (self.head, 1),
            (self.outputs, 0.01),
        ]:
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)
        with torch.no_grad():  # spread the gate biases, for short and long memory time scales
            self.hidden_layer.bias[-config.memory :] = torch.linspace(-4, 1, config.memory)

    def encode_graph(self, graph: GraphBatch, node_indices: Tensor) -> TaskEmbeddings:
        return self.unlock_subgoals.forward(self.graph, graph, node_indices)

    def compute_outputs(
        self, tasks: TaskEmbeddings, rows: Tensor, inputs: NetworkInputs, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        dtype, sizes = (
            get_compute_dtype(rows.device),
            [self.config.head_width, *[self.config.memory] * 2],
        )
        features = (
            *tasks.to(dtype).gather_embeddings(rows, inputs.tiles.flatten(0, 1)),
            inputs.auxiliary_features.flatten(0, 1),
        )
        with create_autocast(rows.device):
            encoded = self.input_layer(
                torch.cat([feature.to(dtype) for feature in features], 1)
            ).relu_()
            feedforward, candidate, gate = (
                self.hidden_layer(encoded).unflatten(0, inputs.state.shape).split(sizes, 2)
            )
            feedforward = feedforward.relu()
            hidden_states = _run_minimal_gru(
                memory, candidate.float(), gate.float().sigmoid(), inputs.is_first
            )
            hidden = (
                feedforward
                + self.head(torch.cat([feedforward, hidden_states.to(dtype)], 2)).relu_()
            )
        return self.outputs(hidden.float()), hidden_states[-1]

    def get_hidden_weights(self) -> list[Tensor]:
        return [layer.weight for layer in (self.input_layer, self.hidden_layer, self.head)]


def _run_minimal_gru(memory: Tensor, candidate: Tensor, gate: Tensor, is_first: Tensor) -> Tensor:
    """Run a minimal GRU. Its gates do not depend on `memory`, so the loop has no matrix product."""
    hidden_states = []
    for increment, retention in zip(
        gate * candidate, (1 - gate) * ~is_first[..., None], strict=True
    ):
        memory = torch.addcmul(increment, retention, memory)
        hidden_states.append(memory)
    return torch.stack(hidden_states)
