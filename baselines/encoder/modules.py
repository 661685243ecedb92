"""The graph network over the reward machine, and the observation encoder built on it.

The network has no colour input. For each reward machine state it outputs an embedding of every
tile, and a cell of the view is encoded by the embedding of its tile. What is learned about red
balls therefore transfers to blue ones.
"""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from gym_atlas.utils.extras import explain_missing_extra

with explain_missing_extra("baselines"):
    import torch
    from torch import Tensor, nn

from gym_atlas.baselines.encoder.graphs import GraphBatch, segment_sum
from gym_atlas.baselines.encoder.stored_module import StoredModule
from gym_atlas.baselines.encoder.tiles import (
    CAVE_TILE_ALIASES,
    COLOURS,
    KINDS,
    TILES,
    decode_image,
    get_tile_classes,
    unpack_tile_masks,
)
from gym_atlas.levels.defaults import DEFAULT_VIEW_SIZE
from gym_atlas.levels.tiles import BALL, DOORS, KEYS, SQUARE
from gym_atlas.levels.tiles import COLOURS as COLOUR_NAMES
from gym_atlas.observations import LITERAL_FEATURES, literal_features
from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.tasks.propositions import FIRST_TILES, NUM_PROPOSITIONS, SECOND_TILES
from gym_atlas.utils import validation

_CURRENT_CHANNELS = 8  # for the tile's class and the state's outgoing edges
_LOOKAHEAD_CHANNELS = 2  # for the edges of the next states, and as many again for all later edges
_GATED_CHANNELS = _CURRENT_CHANNELS + _LOOKAHEAD_CHANNELS


class TaskEmbeddings(NamedTuple):
    """A graph network's output for a set of reward machine states.

    Attributes:
        state_embeddings: `(states, width)`, the remaining task from each state.
        tile_embeddings: `(states, tiles, channels)`, the role of each tile in each state.
    """

    state_embeddings: Tensor
    tile_embeddings: Tensor

    def to(self, dtype: torch.dtype) -> "TaskEmbeddings":
        """Return both embeddings cast to `dtype`."""
        return TaskEmbeddings(self.state_embeddings.to(dtype), self.tile_embeddings.to(dtype))

    def gather_embeddings(self, rows: Tensor, tiles: Tensor) -> tuple[Tensor, Tensor]:
        """Return each sample's concatenated cell embeddings, and its state embedding."""
        cells = (rows[:, None] * self.tile_embeddings.shape[1] + tiles).flatten()
        cell_embeddings = self.tile_embeddings.flatten(0, 1).index_select(0, cells)
        return cell_embeddings.view(len(rows), -1), self.state_embeddings.index_select(0, rows)


class TaskGraphNetwork(StoredModule):
    """Passes messages along the reversed edges, so that each state encodes the remaining task."""

    features: Tensor
    relations: Tensor
    classes: Tensor
    tints: Tensor

    stored_attributes: ClassVar[Mapping[str, str]] = {
        "literal": "literal",
        "edge": "edge",
        "accepts": "accept_embedding",
        "messages": "messages",
        "gates": "gates",
        "passes_on": "propagation_gate",
        "class_meanings": "class_embeddings",
    }

    def __init__(self, width: int = 32, depth: int = 4) -> None:
        super().__init__()
        self.width, self.depth = (
            validation.validate_integer("width", width, 2),
            validation.validate_integer("depth", depth, 2),
        )
        self.channels = _CURRENT_CHANNELS + 2 * _LOOKAHEAD_CHANNELS
        self.register_buffer("features", _create_colourless_features(), persistent=False)
        self.register_buffer("relations", _create_tile_relations(), persistent=False)
        self.register_buffer("classes", _create_tile_classes(), persistent=False)
        self.register_buffer("tints", _create_cave_tile_offsets(), persistent=False)

        self.literal = nn.Sequential(nn.Linear(self.features.shape[1], width), nn.ReLU())
        self.edge = nn.Linear(width + 1, width)
        self.accept_embedding = nn.Embedding(2, width)
        self.messages = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.gates = nn.Sequential(
            nn.Linear(3 * width, width),
            nn.ReLU(),
            nn.Linear(width, self.relations.shape[1] * _GATED_CHANNELS),
        )
        self.propagation_gate = nn.Linear(width, 1)
        self.class_embeddings = nn.Embedding(int(self.classes.max()) + 1, _CURRENT_CHANNELS)
        with torch.no_grad():
            self.class_embeddings.weight *= 0.5
            self.class_embeddings.weight[self.classes[1]] = 0
            self.gates.get_parameter("2.weight").mul_(4)

    def forward(self, graph: GraphBatch, node_indices: Tensor) -> TaskEmbeddings:
        """Encode `graph`, and return one row for each of `node_indices`."""
        source, target, literal_edges = graph.source, graph.target, graph.literal_edges
        literal = self.literal(self.features[graph.literals])
        conjunction = segment_sum(literal_edges, literal, len(source))
        edge = self.edge(torch.cat([conjunction, (source == target)[:, None]], 1))

        node = self.accept_embedding((graph.state == ACCEPT).long())
        for layer in self.messages:
            message = (edge + layer(node.index_select(0, target))).relu_()
            node = nn.functional.layer_norm(node.index_add(0, source, message), [self.width])

        source_nodes, target_nodes = node.index_select(0, source), node.index_select(0, target)
        context = torch.cat([source_nodes, target_nodes], 1).index_select(0, literal_edges)
        gates = self.gates(torch.cat([literal, context], 1)).unflatten(1, (-1, _GATED_CHANNELS))
        # Tiles are the last axis until the end, since copying is slow along a short one.
        literal_tiles = gates.mT @ self.relations.index_select(0, graph.literals.abs())
        current, lookahead = segment_sum(
            source[literal_edges], literal_tiles, len(node)
        ).tensor_split([_CURRENT_CHANNELS], 1)

        edge_gates, hops = (
            self.propagation_gate(target_nodes).sigmoid()[..., None],
            [lookahead.contiguous()],
        )
        for _ in range(self.depth):
            hops.append(
                segment_sum(source, edge_gates * hops[-1].index_select(0, target), len(node))
            )
        base_embeddings = self.class_embeddings(self.classes) + self.tints
        current = current.index_select(0, node_indices) + base_embeddings.T.contiguous()
        future = [hop.index_select(0, node_indices) for hop in (hops[1], sum(hops[3:], hops[2]))]
        return TaskEmbeddings(
            node.index_select(0, node_indices), torch.cat([current, *future], 1).mT.contiguous()
        )


class Encoder(StoredModule):
    """Encodes a batch of Dict observations as feature vectors, for use in any torch agent.

    It is not recurrent, and runs the graph network once per distinct reward machine in the batch.

    >>> envs = gym.make_vec("Atlas-MultiRoom-v0", num_envs=8)
    >>> observations = {key: torch.as_tensor(array) for key, array in envs.reset()[0].items()}
    >>> Encoder(size=128)(observations).shape
    torch.Size([8, 128])

    Args:
        size: The number of output features.
        view_size: The environment's `view_size`.
        width: The graph network's units per reward machine state.
        depth: The graph network's rounds of message passing.
    """

    stored_attributes: ClassVar[Mapping[str, str]] = {"graph": "graph", "reader": "input_layer"}

    def __init__(
        self, size: int = 256, view_size: int = DEFAULT_VIEW_SIZE, width: int = 32, depth: int = 4
    ) -> None:
        super().__init__()
        self.size, self.graph = size, TaskGraphNetwork(width, depth)
        self.input_layer = nn.Linear(view_size**2 * self.graph.channels + width, size)

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Encode a batch of observations.

        Args:
            observations: Batched tensors for `image`, `rm_edges`, `rm_literals` and `rm_state`.

        Returns:
            A floating-point tensor of shape `(batch, size)`.
        """
        edges, literals = observations["rm_edges"], observations["rm_literals"]
        machines = torch.cat([edges, literals], 2).long()
        machines, machine_index = torch.unique(machines, dim=0, return_inverse=True)
        graph = GraphBatch.from_padded(machines[..., :2], machines[..., 2:])
        nodes = graph.starts[machine_index] + observations["rm_state"].long().flatten()
        node_indices, rows = torch.unique(nodes, return_inverse=True)
        with torch.autocast(edges.device.type, enabled=False):  # index_add needs a single dtype
            tasks = self.graph(graph, node_indices)
        cell_embeddings, state_embeddings = tasks.gather_embeddings(
            rows, decode_image(observations["image"])
        )
        return self.input_layer(torch.cat([state_embeddings, cell_embeddings], 1)).relu()  # type: ignore[no-any-return]


def _create_colourless_features() -> Tensor:
    """Return features indexed by signed literal, with each colour reduced to a has-colour flag."""
    literals = np.r_[0 : NUM_PROPOSITIONS + 1, -NUM_PROPOSITIONS:0]
    columns = dict(zip(LITERAL_FEATURES, literal_features(literals).T, strict=True))
    for position in ("first", "second"):
        columns[position] = sum(columns.pop(f"{position} {name}") for name in COLOUR_NAMES)
    features = np.stack(list(columns.values()), 1)
    return torch.from_numpy(
        np.hstack([features * (literals > 0)[:, None], features * (literals < 0)[:, None]])
    )


def _create_tile_relations() -> Tensor:
    """Return `(propositions, 4, tiles)` masks of the four relations of a tile to a proposition."""
    first, second = unpack_tile_masks(FIRST_TILES), unpack_tile_masks(SECOND_TILES)
    doors = (first | second) & unpack_tile_masks(DOORS)
    has_same_colour = doors @ (COLOURS[:, None] == COLOURS)
    in_other_state = has_same_colour & unpack_tile_masks(DOORS) & ~doors
    matching_key = has_same_colour & unpack_tile_masks(KEYS)
    return torch.from_numpy(np.stack([first, second, in_other_state, matching_key], 1)).float()


def _create_cave_tile_offsets() -> Tensor:
    """Return offsets of the cave tiles from their class, as large as the initial class spread."""
    offsets = np.zeros((len(TILES), _CURRENT_CHANNELS), np.float32)
    for bit, tile in enumerate(CAVE_TILE_ALIASES):  # these rows are orthogonal
        offsets[tile == TILES] = (np.arange(_CURRENT_CHANNELS) >> bit & 1) - 0.5
    return torch.from_numpy(offsets)


def _create_tile_classes() -> Tensor:
    """Return each tile's class index. Tiles with the same dynamics share a class."""
    return torch.from_numpy(get_tile_classes(np.where(KINDS == SQUARE, BALL, KINDS)))
