"""Export of reward machines to Graphviz's DOT format."""

from collections import Counter
from collections.abc import Sequence

from gym_atlas.tasks.edges import ACCEPT, START, Edge, get_state_name
from gym_atlas.tasks.graph import find_live_states


def write_dot(edges: Sequence[Edge]) -> str:
    """Return the DOT source for `edges`, which must be in normal form. Dead states are dashed."""
    lines = ["rankdir=LR", "node [shape=circle]", "start [shape=point]"]
    live_states = find_live_states(edges)
    for state in sorted({START, ACCEPT}.union(*(edge[:2] for edge in edges))):
        attributes = " [shape=doublecircle]" if state == ACCEPT else ""
        lines.append(
            get_state_name(state) + (attributes if state in live_states else " [style=dashed]")
        )
    lines.append(f"start -> {get_state_name(START)}")

    out_degrees = Counter(edge.source for edge in edges if edge.literals)
    ranks = dict.fromkeys(out_degrees, 0)
    for source, target, literals, reward in edges:
        label = " & ".join(literals) or "waiting"
        if literals and out_degrees[source] > 1:  # a drawing would lose the firing order
            ranks[source] += 1
            label = f"{ranks[source]}. {label}"
        if reward:
            label += f"\\npays {reward:g}"
        lines.append(f'{get_state_name(source)} -> {get_state_name(target)} [label="{label}"]')
    return "digraph task {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
