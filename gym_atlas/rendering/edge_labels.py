"""Edge labels of reward machine diagrams: a box with one line of text per literal."""

import re
from typing import NamedTuple

from gym_atlas.rendering.canvas import (
    FAILURE_COLOUR,
    FOREGROUND,
    HIGHLIGHT,
    LINE,
    MUTED,
    SUCCESS_COLOUR,
    SURFACE,
    Canvas,
    Colour,
    measure_text_width,
)
from gym_atlas.tasks.edges import Edge

type TextLine = list[tuple[str, Colour]]

# Lighter than MiniGrid's colours, whose blue and purple are illegible on a dark background.
_TEXT_COLOURS = {
    "red": (255, 118, 118),
    "green": (104, 226, 120),
    "blue": (112, 164, 255),
    "purple": (196, 146, 255),
    "yellow": (246, 230, 96),
    "grey": (168, 168, 168),
}
_COLOUR_WORD = re.compile(f"({'|'.join(_TEXT_COLOURS)})")
_SECOND_OBJECT = re.compile(r"(next_.+?_)((?:ball|square|key|door).*)")

_LINE_HEIGHT = 16
_PADDING = 16 + 7j
_MAX_LITERALS = 10


class EdgeLabel(NamedTuple):
    """The text of an edge. Each line is a list of (text, colour) spans."""

    lines: list[TextLine]

    @property
    def size(self) -> complex:
        return (
            complex(max(map(_measure_line_width, self.lines)), _LINE_HEIGHT * len(self.lines))
            + _PADDING
        )

    def draw(self, canvas: Canvas, centre: complex, is_live: bool) -> None:
        """Draw the label centred at `centre`, with a highlighted outline if `is_live`."""
        canvas.draw_rectangle(centre, self.size, SURFACE, HIGHLIGHT if is_live else LINE)
        for row, line in enumerate(self.lines):
            cursor = (
                centre
                + complex(
                    -_measure_line_width(line), _LINE_HEIGHT * (2 * row + 1 - len(self.lines))
                )
                / 2
            )
            for text, colour in line:
                canvas.draw_text(cursor, text, colour)
                cursor += measure_text_width(text)


def create_edge_label(edge: Edge, *, narrow: bool = False) -> EdgeLabel:
    """Return the label of `edge`. If `narrow`, a `next` literal has one line per object."""
    lines: list[TextLine] = []
    for literal in edge.literals[:_MAX_LITERALS]:
        name = literal.removeprefix("-")
        pair_match = _SECOND_OBJECT.fullmatch(name) if narrow else None
        first, *rest = map(_colourize_name, pair_match.groups() if pair_match else [name])
        conjunction: TextLine = [("& ", MUTED)] if lines else []
        negation: TextLine = [("not ", FAILURE_COLOUR)] if name != literal else []
        lines += [conjunction + negation + first, *rest]
    if len(edge.literals) > _MAX_LITERALS:
        lines.append([(f"& {len(edge.literals) - _MAX_LITERALS} more", MUTED)])
    lines = lines or [[("waiting", MUTED)]]
    if edge.reward:
        lines[-1].append(
            (f"   {edge.reward:+g}", SUCCESS_COLOUR if edge.reward > 0 else FAILURE_COLOUR)
        )
    return EdgeLabel(lines)


def _colourize_name(name: str) -> TextLine:
    return [
        (token, _TEXT_COLOURS.get(token, FOREGROUND)) for token in _COLOUR_WORD.split(name) if token
    ]


def _measure_line_width(line: TextLine) -> float:
    return sum(measure_text_width(text) for text, _ in line)
