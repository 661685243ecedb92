"""Sugiyama-style layered layout of a complete reward machine, from top to bottom.

Layers of states alternate with layers of edge labels. An edge has a dummy node in every layer that
it crosses, so that lines do not overlap states or labels.
"""

import cmath
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

from gym_atlas.rendering.diagram import STATE_RADIUS, Arrow, Diagram, sample_bezier_curve
from gym_atlas.rendering.edge_labels import EdgeLabel, create_edge_label
from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.tasks.reward_machine import RewardMachine

_NODE_GAP = 14
_LAYER_GAP = 15
_GAP_PER_X_DISTANCE = 0.1  # edges with a long horizontal span get more vertical space to curve
_NUM_SWEEPS = 4
_PORT_GAP, _MAX_PORT_ANGLE = 0.6, 1.2  # radians along a state's circle


@dataclass(eq=False)
class _Node:
    layer: int
    size: complex = 0
    x: float = 0
    y: float = 0
    layer_half_height: float = 0
    neighbours: list["_Node"] = field(default_factory=list)

    @property
    def centre(self) -> complex:
        return complex(self.x, self.y)


@dataclass(eq=False)
class _Route:
    """The nodes that an edge passes, from its source to its target."""

    nodes: list[_Node]
    label: EdgeLabel
    label_node: _Node
    ports: dict[int, complex] = field(default_factory=dict)
    """Maps an end (0 or -1) to the direction from that state's centre to the line's endpoint."""


def compute_layered_layout(task: RewardMachine, *, narrow: bool) -> Diagram:
    """Lay out every state and edge of `task`. `narrow` is passed to `create_edge_label`."""
    states = [_Node(2 * rank, 2 * STATE_RADIUS * (1 + 1j)) for rank in _compute_ranks(task)]
    routes = [
        _create_route(
            states[edge.source], states[edge.target], create_edge_label(edge, narrow=narrow)
        )
        for edge in task.edges
    ]
    nodes = states + [node for route in routes for node in route.nodes[1:-1]]
    layers = [
        [node for node in nodes if node.layer == layer]
        for layer in sorted({node.layer for node in nodes})
    ]
    size = complex(_assign_x_coordinates(layers), _assign_y_coordinates(layers))
    _choose_ports(routes)
    arrows = [
        Arrow(edge.source, _trace_route(route), route.label, route.label_node.centre)
        for edge, route in zip(task.edges, routes, strict=True)
    ]
    return Diagram(size, [(state, node.centre) for state, node in enumerate(states)], arrows)


def _compute_ranks(task: RewardMachine) -> list[int]:
    """Rank each state below its predecessors, ignoring the back edges that close cycles."""
    targets: dict[int, list[int]] = {state: [] for state in range(task.num_states)}
    for edge in task.edges:
        targets[edge.source].append(edge.target)
    visited: set[int] = set()
    postorder: list[int] = []

    def visit_state(state: int) -> None:
        if state not in visited:
            visited.add(state)
            for target in targets[state]:
                visit_state(target)
            postorder.append(state)

    for state in targets:
        visit_state(state)
    ranks = [0] * task.num_states
    for state in reversed(postorder):
        for target in targets[state]:
            if postorder.index(target) < postorder.index(state):
                ranks[target] = max(ranks[target], ranks[state] + 1)
    ranks[ACCEPT] = max(ranks)
    return ranks


def _create_route(source: _Node, target: _Node, label: EdgeLabel) -> _Route:
    step = -1 if target.layer < source.layer else 1
    # The range is empty for a self-loop.
    crossed_layers = range(source.layer + step, target.layer, step) or [source.layer + 1]
    dummy_nodes = [_Node(layer) for layer in crossed_layers]
    dummy_nodes[0].size = label.size
    nodes = [source, *dummy_nodes, target]
    for first, second in pairwise(nodes):
        first.neighbours.append(second)
        second.neighbours.append(first)
    return _Route(nodes, label, dummy_nodes[0])


def _assign_x_coordinates(layers: list[list[_Node]]) -> float:
    """Order each layer by the barycentre heuristic, set each node's x, and return the width."""
    for _ in range(_NUM_SWEEPS):
        for layer in layers:
            _reorder_layer(layer, sides=(-1,))
        for layer in reversed(layers):
            _reorder_layer(layer, sides=(1,))
    # One-sided sweeps shear the diagram. Centring, followed by two-sided sweeps, corrects that.
    for layer in layers:
        _position_layer(layer, [0.0] * len(layer))
    for _ in range(_NUM_SWEEPS):
        for layer in layers + layers[::-1]:
            _position_layer(layer, [_compute_barycentre(node, (-1, 1)) for node in layer])

    nodes = [node for layer in layers for node in layer]
    left = min(node.x - node.size.real / 2 for node in nodes)
    for node in nodes:
        node.x -= left
    return max(node.x + node.size.real / 2 for node in nodes)


def _compute_barycentre(node: _Node, sides: tuple[int, ...]) -> float:
    xs = [other.x for other in node.neighbours if other.layer - node.layer in sides]
    return fmean(xs or [node.x])


def _reorder_layer(layer: list[_Node], sides: tuple[int, ...]) -> None:
    layer.sort(key=lambda node: _compute_barycentre(node, sides))
    _position_layer(layer, [_compute_barycentre(node, sides) for node in layer])


def _position_layer(layer: list[_Node], preferred_positions: list[float]) -> None:
    gaps = [(a.size.real + b.size.real) / 2 + _NODE_GAP for a, b in pairwise(layer)]
    for node, x in zip(layer, _separate_positions(preferred_positions, gaps), strict=True):
        node.x = x


def _separate_positions(preferred_positions: list[float], gaps: list[float]) -> list[float]:
    """Return the positions nearest to the preferred ones that keep their order and minimum gaps."""
    offsets = [0.0, *accumulate(gaps)]
    blocks: list[list[float]] = []  # runs of adjacent nodes, which move together
    for preferred, offset in zip(preferred_positions, offsets, strict=True):
        blocks.append([preferred - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    starts = [fmean(block) for block in blocks for _ in block]
    return [start + offset for start, offset in zip(starts, offsets, strict=True)]


def _assign_y_coordinates(layers: list[list[_Node]]) -> float:
    """Stack the layers, set each node's y, and return the height."""
    bottom = 0.0
    for layer in layers:
        x_distances = [
            abs(node.x - other.x) for node in layer for other in _get_upper_neighbours(node)
        ]
        top = bottom + (
            _LAYER_GAP + _GAP_PER_X_DISTANCE * max(x_distances, default=0) if bottom else 0
        )
        bottom = top + max(node.size.imag for node in layer)
        for node in layer:
            node.y = (top + bottom) / 2
            node.layer_half_height = (bottom - top) / 2
    return bottom


def _get_upper_neighbours(node: _Node) -> list[_Node]:
    return [other for other in node.neighbours if other.layer < node.layer]


def _choose_ports(routes: list[_Route]) -> None:
    """Space out the endpoints of the edges at each state, separately above and below it."""
    port_groups: dict[tuple[_Node, int], list[tuple[float, _Route, int]]] = defaultdict(list)
    for route in routes:
        for end, other in ((0, route.nodes[1]), (-1, route.nodes[-2])):
            state = route.nodes[end]
            angle = cmath.phase(complex(abs(other.y - state.y), other.x - state.x))
            port_groups[state, other.layer - state.layer].append((angle, route, end))
    for (_, side), group in port_groups.items():
        group.sort(key=lambda port: port[0])
        angles = _separate_positions([port[0] for port in group], [_PORT_GAP] * (len(group) - 1))
        angle_scale = _MAX_PORT_ANGLE / max(_MAX_PORT_ANGLE, *map(abs, angles))
        for angle, (_, route, end) in zip(angles, group, strict=True):
            rotation = cmath.rect(1, angle * angle_scale)
            route.ports[end] = complex(rotation.imag, side * rotation.real)


def _trace_route(route: _Route) -> list[complex]:
    """Return a polyline through the route's nodes, which curves only in the gaps between layers."""
    source, *dummy_nodes, target = route.nodes
    y_direction = 1j * (dummy_nodes[0].layer - source.layer)
    point, heading = source.centre + route.ports[0] * STATE_RADIUS, route.ports[0]
    end = target.centre + route.ports[-1] * STATE_RADIUS
    if source is target:
        (node,) = dummy_nodes
        top, x_offset = node.centre - 1j * node.layer_half_height, _NODE_GAP
        return [
            *_sample_connector(point, heading, top - x_offset, -1j),
            node.centre - x_offset,
            node.centre + x_offset,
            *_sample_connector(top + x_offset, -1j, end, route.ports[-1]),
        ]
    points = []
    for node in dummy_nodes:
        points += _sample_connector(
            point, heading, node.centre - y_direction * node.layer_half_height, -y_direction
        )
        point, heading = node.centre + y_direction * node.layer_half_height, y_direction
    return points + _sample_connector(point, heading, end, route.ports[-1])


def _sample_connector(
    start: complex, start_direction: complex, end: complex, end_direction: complex
) -> list[complex]:
    handle = 0.6 * abs((end - start).imag)
    return sample_bezier_curve(start, start_direction * handle, end, end_direction * handle)
