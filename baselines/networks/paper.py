"""The network of the ATLAS paper, which must learn how the task's literals relate to the view."""

import itertools
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from gym_atlas.baselines.encoder.graphs import GraphBatch, segment_sum
from gym_atlas.baselines.encoder.modules import TaskEmbeddings
from gym_atlas.baselines.encoder.stored_module import StoredModule
from gym_atlas.baselines.encoder.subgoal_tiles import TO_BASE_TILE
from gym_atlas.baselines.encoder.tiles import (
    CAVE_TILE_ALIASES,
    COLOURS,
    KINDS,
    TILES,
    get_tile_classes,
)
from gym_atlas.baselines.memory.visit_memory import LAST_ACTION
from gym_atlas.baselines.networks.base import Agent, AgentConfig, NetworkInputs, create_autocast
from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.levels.tiles import COLOURS as COLOUR_NAMES
from gym_atlas.levels.tiles import NUM_COLOURS, TERRAIN
from gym_atlas.observations import literal_features
from gym_atlas.tasks.edges import MAX_STATES
from gym_atlas.tasks.propositions import FORM_NAMES, NUM_PROPOSITIONS

_EMBEDDING_SIZE, _EDGE_FEATURES = 16, 64
_NOISE_SCALE = 0.1
_SIGN_AND_FORM_SIZE = 1 + len(FORM_NAMES)


class PaperAgent(Agent):
    """A CNN over the view and a relational graph network over the reward machine, then a GRU."""

    stored_attributes: ClassVar[Mapping[str, str]] = {
        "view": "view",
        "graph": "graph",
        "last_action": "last_action",
        "news": "input_gates",
        "recall": "hidden_gates",
        "actor": "actor",
        "critic": "critic",
    }

    def __init__(self, config: AgentConfig, view_size: int) -> None:
        super().__init__(config, view_size)
        self.view = ViewNetwork(config.width)
        self.graph = RelationalNetwork(config.graph_width, config.graph_depth)
        self.last_action = nn.Linear(NUM_ACTIONS + 1, _EMBEDDING_SIZE, bias=False)
        input_size = view_size**2 * config.width + config.graph_width + _EMBEDDING_SIZE
        self.input_gates = nn.Linear(input_size, 3 * config.memory)
        self.hidden_gates = nn.Linear(config.memory, 3 * config.memory)
        self.actor = _create_head(config, NUM_ACTIONS, gain=0.01)
        self.critic = _create_head(config, 1, gain=1)

    def encode_graph(self, graph: GraphBatch, node_indices: Tensor) -> TaskEmbeddings:
        state_embeddings = self.graph(graph).index_select(0, node_indices)
        return TaskEmbeddings(
            state_embeddings, tile_embeddings=state_embeddings.new_zeros(len(node_indices), 0, 0)
        )

    def compute_outputs(
        self, tasks: TaskEmbeddings, rows: Tensor, inputs: NetworkInputs, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        with create_autocast(rows.device):
            view_features = self.view(inputs.tiles.view(len(rows), self.view_size, self.view_size))
            action_embeddings = self.last_action(
                inputs.auxiliary_features.flatten(0, 1)[:, LAST_ACTION]
            )
            features = torch.cat(
                [view_features, action_embeddings, tasks.state_embeddings.index_select(0, rows)], 1
            )
            input_gates, hidden_states = (
                self.input_gates(features).unflatten(0, inputs.state.shape),
                [],
            )
            for step_gates, is_first in zip(input_gates, inputs.is_first, strict=True):
                memory = self._step_gru(memory * ~is_first[:, None], step_gates)
                hidden_states.append(memory)
            hidden = torch.stack(hidden_states)
            return torch.cat([self.actor(hidden), self.critic(hidden)], 2).float(), memory

    def get_hidden_weights(self) -> list[Tensor]:
        return [self.input_gates.weight, self.hidden_gates.weight]

    def _step_gru(self, memory: Tensor, input_gates: Tensor) -> Tensor:
        """Apply one GRU step. Unlike `nn.GRUCell`, this lets all steps share one input product."""
        input_reset, input_update, candidate = input_gates.float().chunk(3, 1)
        hidden_reset, hidden_update, hidden_candidate = (
            self.hidden_gates.forward(memory).float().chunk(3, 1)
        )
        candidate = (candidate + (input_reset + hidden_reset).sigmoid() * hidden_candidate).tanh()
        return candidate.lerp(memory, (input_update + hidden_update).sigmoid())


class ViewNetwork(StoredModule):
    """Embeds each cell's type and colour, and applies three 2 by 2 convolutions."""

    stored_attributes: ClassVar[Mapping[str, str]] = {"embedding": "embedding", "layers": "layers"}

    def __init__(self, channels: int) -> None:
        super().__init__()
        types = get_tile_classes()
        colours = np.where(KINDS == TERRAIN, NUM_COLOURS, COLOURS)
        for tile, (_, tint) in CAVE_TILE_ALIASES.items():
            colours[tile == TILES] = COLOUR_NAMES.index(tint)
        embedding_indices = np.stack([types, types.max() + 1 + colours], 1)[TO_BASE_TILE]
        self.embedding_indices: Tensor = nn.Buffer(
            torch.from_numpy(embedding_indices), persistent=False
        )
        self.embedding = nn.Embedding(int(embedding_indices.max()) + 1, _EMBEDDING_SIZE)
        sizes = itertools.pairwise([2 * _EMBEDDING_SIZE, channels // 2, channels, channels])
        self.layers = nn.ModuleList(nn.Conv2d(*size, kernel_size=2) for size in sizes)

    def forward(self, tiles: Tensor) -> Tensor:
        cells = self.embedding(self.embedding_indices[tiles.long()]).flatten(3).movedim(3, 1)
        for layer in self.layers:
            cells = layer(nn.functional.pad(cells, (0, 1, 0, 1))).relu()
        return cells.movedim(1, 3).flatten(1)  # type: ignore[no-any-return]


class RelationalNetwork(StoredModule):
    """Graph convolutions along the reversed edges, whose features come from their literals."""

    stored_attributes: ClassVar[Mapping[str, str]] = {
        "noise": "noise",
        "pattern": "pattern",
        "literal": "literal",
        "messages": "messages",
        "loops": "self_loops",
        "norms": "norms",
    }

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        features = torch.from_numpy(literal_features(np.arange(NUM_PROPOSITIONS + 1)))
        self.features: Tensor = nn.Buffer(features, persistent=False)
        # Fixed for each state index, so that the update reproduces the rollout's outputs.
        self.noise: Tensor = nn.Buffer(_NOISE_SCALE * torch.randn(MAX_STATES, width))
        pattern_features = (features.shape[1] - _SIGN_AND_FORM_SIZE) // 2
        self.pattern = nn.Linear(pattern_features, _EDGE_FEATURES, bias=False)
        self.literal = nn.Linear(_EDGE_FEATURES + len(FORM_NAMES), _EDGE_FEATURES)
        self.messages = nn.ModuleList(
            nn.Linear(width + _EDGE_FEATURES, width) for _ in range(depth)
        )
        self.self_loops = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))

    def forward(self, graph: GraphBatch) -> Tensor:
        features = self.features[graph.literals.abs()]
        form, patterns = features[:, 1:_SIGN_AND_FORM_SIZE], features[:, _SIGN_AND_FORM_SIZE:]
        objects = self.pattern(torch.stack(patterns.chunk(2, 1), 1)).sum(1)
        literal = self.literal(torch.cat([objects, form], 1)) * graph.literals.sign()[:, None]
        edge = segment_sum(graph.literal_edges, literal, len(graph.source))

        node = self.noise[graph.state]
        for message_layer, self_loop, norm in zip(
            self.messages, self.self_loops, self.norms, strict=True
        ):
            message = message_layer(torch.cat([node.index_select(0, graph.target), edge], 1))
            node = norm(self_loop(node).index_add(0, graph.source, message)).relu()
        return node


def _create_head(config: AgentConfig, output_size: int, gain: float) -> nn.Sequential:
    sizes = itertools.pairwise([config.memory, config.head_width, config.head_width, output_size])
    first, second, last = layers = [nn.Linear(*size) for size in sizes]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, gain if layer is last else 2**0.5)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)
