"""Unlock subgoals: the implicit steps of fetching a key and opening its locked door.

Few problems need a door unlocked, so that is slow to learn from scratch. But the agent quickly
learns to fetch a key or open a door when the task requires it. A key that matches a locked door
it has seen, and a locked door that matches the key it carries, therefore reuse the tile embeddings
of those two tasks.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

from gym_atlas.baselines.encoder.graphs import GraphBatch
from gym_atlas.baselines.encoder.modules import TaskEmbeddings, TaskGraphNetwork
from gym_atlas.baselines.encoder.stored_module import StoredModule
from gym_atlas.baselines.encoder.subgoal_tiles import (
    SUBGOAL_BASE_TILES,
    SUBGOAL_INDICES,
    SUBGOAL_TILE_MASKS,
)
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.propositions import encode_literal


class UnlockSubgoals(StoredModule):
    """Runs a graph network, and appends the embeddings of the subgoal tiles to its output."""

    stored_attributes: ClassVar[Mapping[str, str]] = {"weights": "weights", "offsets": "offsets"}

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.full((len(SUBGOAL_TILE_MASKS), 1), 0.8))
        self.offsets = nn.Parameter(torch.zeros(len(SUBGOAL_TILE_MASKS), channels))
        edges = torch.tensor([[[START, ACCEPT]]] * len(SUBGOAL_TILE_MASKS))
        literals = torch.tensor([[[encode_literal(name)]] for name in SUBGOAL_TILE_MASKS])
        self._graph = GraphBatch.from_padded(edges, literals)

    def forward(
        self, network: TaskGraphNetwork, graph: GraphBatch, node_indices: Tensor
    ) -> TaskEmbeddings:
        subgoal_node_count, node_count = len(self._graph.state), len(graph.state)
        node_indices = torch.cat(
            [
                torch.arange(
                    node_count, node_count + subgoal_node_count, device=node_indices.device
                ),
                node_indices,
            ]
        )
        state_embeddings, tile_embeddings = network(graph.append_graph(self._graph), node_indices)

        subgoal_embeddings, tile_embeddings = tile_embeddings.split(
            [subgoal_node_count, len(node_indices) - subgoal_node_count]
        )
        subgoal_embeddings = subgoal_embeddings.unflatten(0, (len(SUBGOAL_TILE_MASKS), -1))
        differences = self.weights[..., None] * (
            subgoal_embeddings[:, START] - subgoal_embeddings[:, ACCEPT]
        )
        corrections = (differences + self.offsets[:, None])[SUBGOAL_INDICES, SUBGOAL_BASE_TILES]
        marked_embeddings = (
            tile_embeddings.index_select(1, node_indices.new_tensor(SUBGOAL_BASE_TILES))
            + corrections
        )
        return TaskEmbeddings(
            state_embeddings[subgoal_node_count:],
            torch.cat([tile_embeddings, marked_embeddings], 1),
        )
