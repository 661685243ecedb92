"""A batch of padded reward machines as one disjoint graph, the input of the graph networks."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.tasks.packed import NO_EDGE, SOURCE


class GraphBatch(NamedTuple):
    """A graph with one node for each state of each reward machine, without padding.

    Rewards are omitted: shaping changes them, and the goal is always the accepting state.

    Attributes:
        starts: The first node of each reward machine `m`. Its state `s` is node `starts[m] + s`.
        machine_index, state: The reward machine and the state of each node.
        source, target: The nodes of each edge.
        literals, literal_edges: The signed proposition index and the edge of each literal.
    """

    starts: Tensor
    machine_index: Tensor
    state: Tensor
    source: Tensor
    target: Tensor
    literals: Tensor
    literal_edges: Tensor

    @classmethod
    def from_padded(cls, edges: Tensor, literals: Tensor) -> Self:
        """Build the graph from a batch of `rm_edges` and `rm_literals`."""
        edges = edges.long()
        state_counts = edges.flatten(1).amax(1).clamp_(min=ACCEPT) + 1
        starts, machine_index = (
            state_counts.cumsum(0) - state_counts,
            torch.repeat_interleave(state_counts),
        )
        state = torch.arange(len(machine_index), device=edges.device) - starts[machine_index]
        is_edge = (edges[..., SOURCE] != NO_EDGE).nonzero(as_tuple=True)
        source, target = (edges + starts[:, None, None])[is_edge].T.contiguous()
        literals = literals[is_edge].long()
        literal_edges, slot = literals.nonzero(as_tuple=True)
        return cls(
            starts,
            machine_index,
            state,
            source,
            target,
            literals[literal_edges, slot],
            literal_edges,
        )

    def append_graph(self, other: "GraphBatch") -> "GraphBatch":
        """Return a graph with these reward machines followed by those of `other`."""
        node_count = len(self.state)
        offsets = node_count, len(self.starts), 0, node_count, node_count, 0, len(self.source)
        fields = zip(self, other, offsets, strict=True)
        return GraphBatch(
            *(
                torch.cat([current, (appended + offset).to(current.device)])
                for current, appended, offset in fields
            )
        )

    def remove_lookahead(self) -> Self:
        """Redirect every edge to the accepting state, so that a state sees only its own edges."""
        return self._replace(target=self.starts[self.machine_index[self.source]] + ACCEPT)


def segment_sum(segment_ids: Tensor, values: Tensor, segment_count: int) -> Tensor:
    """Sum the rows of `values` that share a segment id, into `segment_count` rows."""
    return values.new_zeros(segment_count, *values.shape[1:]).index_add_(0, segment_ids, values)
