"""Lays out the next edges of a large reward machine, one per row, in firing order."""

from collections.abc import Iterator

from gym_atlas.rendering.diagram import STATE_RADIUS, Arrow, Diagram, sample_bezier_curve
from gym_atlas.rendering.edge_labels import EdgeLabel, create_edge_label
from gym_atlas.tasks.edges import Edge
from gym_atlas.tasks.reward_machine import RewardMachine

_ROW_GAP, _STATE_GAP = 6, 14
_BRANCH_WIDTH, _ARROW_WIDTH = 18, 26


def compute_partial_layout(
    task: RewardMachine, state: int, height: float, max_height: float
) -> Diagram:
    """Fill `height` with the edges nearest to `state`. Its own edges may fill `max_height`."""
    rows: list[tuple[Edge, EdgeLabel, float]] = []
    bottom = 0.0
    for edge in _iterate_edges_breadth_first(task, state):
        label = create_edge_label(edge)
        top = bottom + (_ROW_GAP + _STATE_GAP * (edge.source != rows[-1][0].source) if rows else 0)
        row_height = max(label.size.imag, 2 * STATE_RADIUS)
        if top + row_height > (max_height if edge.source == state else height):
            break
        rows.append((edge, label, top + row_height / 2))
        bottom = top + row_height
    if not rows:
        return Diagram(2 * STATE_RADIUS * (1 + 1j), [(state, STATE_RADIUS * (1 + 1j))], [])

    left = 2 * STATE_RADIUS + _BRANCH_WIDTH
    right = left + max(label.size.real for _, label, _ in rows) + _ARROW_WIDTH
    sources: dict[int, complex] = {}
    targets, arrows = [], []
    for edge, label, y in rows:
        source = sources.setdefault(edge.source, complex(STATE_RADIUS, y))
        points = [*_trace_branch(source, y), complex(right, y)]
        arrows.append(Arrow(edge.source, points, label, complex(left + label.size.real / 2, y)))
        targets.append((edge.target, complex(right + STATE_RADIUS, y)))
    return Diagram(complex(right + 2 * STATE_RADIUS, bottom), [*sources.items(), *targets], arrows)


def _trace_branch(source: complex, y: float) -> list[complex]:
    """Return a polyline that descends from `source` and curves into the row at `y`."""
    corner = complex(source.real, y)
    if corner == source:
        return [source]
    radius = STATE_RADIUS
    return [
        source,
        *sample_bezier_curve(corner - radius * 1j, radius * 0.5j, corner + radius, -radius * 0.5),
    ]


def _iterate_edges_breadth_first(task: RewardMachine, state: int) -> Iterator[Edge]:
    queue = [state]
    for source in queue:
        for edge in task.edges:
            if edge.source == source:
                yield edge
                if edge.target not in queue:
                    queue.append(edge.target)
