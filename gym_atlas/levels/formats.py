"""The text formats of levels: the ATLAS authors' YAML, and an inline format.

Both encode a cell as an object letter and a colour letter.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from gym_atlas.levels.tiles import (
    FLOOR,
    GOAL,
    LAVA,
    MOSS,
    MOVABLES,
    OPEN_DOOR,
    TILES_PER_KIND,
    WALL,
    get_tile_name,
)
from gym_atlas.storage.yaml_tree import Node, hash_document, parse_yaml
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

MAX_GRID_SIZE = 128

# In the order of the kinds, the colours and the directions.
_OBJECT_LETTERS = "osk+-x"
_COLOUR_LETTERS = "rgbpy#"
_AGENT_LETTERS = ">v<^"
_GROUNDS = {".": FLOOR, "$": GOAL, "~": LAVA, ",": MOSS}
_TERRAIN = _GROUNDS | {"#": WALL}

_TILES = {2 * letter: tile for letter, tile in _TERRAIN.items()} | {
    object_letter + colour_letter: TILES_PER_KIND * kind + colour
    for kind, object_letter in enumerate(_OBJECT_LETTERS, start=1)
    for colour, colour_letter in enumerate(_COLOUR_LETTERS)
}
_LETTERS = {tile: letters for letters, tile in _TILES.items()}
# In the inline format, a cell without a colour may be written as one letter.
_SHORT_FORMS = {letter: 2 * letter for letter in _TERRAIN} | {
    letter: letter + "." for letter in _AGENT_LETTERS
}
_TILE_WORDS = {"agent", "box", *(get_tile_name(tile).split()[-1] for tile in _LETTERS)}

# A # is also a wall, so a comment must look like one: a lone #, then words, and no other #.
_COMMENT_PATTERN = re.compile(r"""(?<!\S)#\s+(?=[\w("'\[]|--|<-).*?[^\W\d_]{3}.*""")
_POCKET_PATTERN = re.compile(r"pocket\s*:")
_COMMENT_HINT = (
    "; # is a wall here, so a comment is '# ' and then words, one of them three letters or "
    "longer, with no other #"
)

# The published level `key_objective` has a square of an unknown colour, which its authors' loader
# reads as floor. Their results depend on that.
_LEVEL_WITH_UNKNOWN_COLOUR = "52827871a9dc0fb68c7f85472ab0c30a238bf0ffc92fc6271e7ffdfe138df9da"

RowErrorFactory = Callable[[str, int], ValueError]
"""Creates an error from a message and the index of the row that it refers to."""


class LevelFields(NamedTuple):
    """The arguments of `Level`."""

    grid: Array
    position: tuple[int, int]
    direction: int
    pocket: int


def read_yaml(text: str, origin: str) -> LevelFields:
    """Parse a level in the ATLAS authors' YAML format. `origin` names `text` in errors."""
    fields = parse_yaml(text, origin).get_versioned_fields(
        ["obj_grid", "col_grid"], ["obj_pocket", "col_pocket", "col_doorway"]
    )
    objects, create_object_error = _parse_grid_block(fields["obj_grid"])
    colours, create_colour_error = _parse_grid_block(fields["col_grid"])
    if _format_shape(objects) != _format_shape(colours):
        raise fields["col_grid"].create_error(
            f"col_grid is {_format_shape(colours)} but obj_grid is {_format_shape(objects)}"
        )

    doorway = _parse_doorway(fields)
    # This format ignores the colour letter of ground cells and of the agent's cell.
    fixed_colours = {ground: ground for ground in _GROUNDS} | dict.fromkeys(_AGENT_LETTERS, doorway)
    cells = [
        [letter + fixed_colours.get(letter, colour) for letter, colour in zip(*rows, strict=True)]
        for rows in zip(objects, colours, strict=True)
    ]
    if hash_document(text) == _LEVEL_WITH_UNKNOWN_COLOUR:
        cells = [[".." if cell == "ss" else cell for cell in row] for row in cells]

    grid, position, direction = _read_cells(cells, create_object_error, create_colour_error)
    object_letter, colour = _get_letter(fields, "obj_pocket"), _get_letter(fields, "col_pocket")
    pocket = object_letter + colour
    if not _is_valid_pocket(pocket):
        missing_colour_message = (
            'the pocket needs a colour in col_pocket (quote a lone "#", which is grey)'
        )
        node = fields["obj_pocket" if object_letter != "." else "col_pocket"]
        raise node.create_error(
            missing_colour_message if colour == "." else _describe_invalid_pocket(pocket)
        )
    return LevelFields(grid, position, direction, _TILES[pocket])


def write_yaml(level: LevelFields) -> str:
    """Return `level` in the ATLAS authors' YAML format."""
    cells = _write_cells(level)
    x, y = level.position
    agent, doorway = cells[y][x][0], cells[y][x][1]
    cells[y][x] = agent + "."

    lines = []
    for letter_index, prefix in enumerate(("obj", "col")):
        lines += [
            f"{prefix}_grid: |",
            *("  " + "".join(cell[letter_index] for cell in row) for row in cells),
        ]
        pocket = "null" if level.pocket == FLOOR else f'"{_LETTERS[level.pocket][letter_index]}"'
        lines.append(f"{prefix}_pocket: {pocket}")
    if doorway != ".":  # ground is written as two letters, since a lone ~ is YAML's null
        lines.append(f'col_doorway: "{2 * doorway if doorway in _GROUNDS else doorway}"')
    return "\n".join(lines) + "\n"


def read_inline(text: str) -> LevelFields:
    """Parse a level in the inline format."""
    # Two extra lines: one for the pocket, and one to detect a grid that is too tall.
    numbered_lines = list(
        islice(_iterate_content_lines(validation.validate_text(text)), MAX_GRID_SIZE + 2)
    )
    lines = [line for _, line in numbered_lines]
    pocket_match = _POCKET_PATTERN.match(lines[-1]) if lines else None
    pocket = "".join(lines.pop()[pocket_match.end() :].split()) if pocket_match else ".."
    rows = [line.split(maxsplit=MAX_GRID_SIZE) for line in lines]
    if not _is_valid_pocket(pocket):
        raise ValueError(_describe_invalid_pocket(pocket))

    def create_error(message: str, row: int) -> ValueError:
        return ValueError(f"row {row + 1}: {message}")

    for number, line in enumerate(lines[:MAX_GRID_SIZE]):
        if _POCKET_PATTERN.match(line):
            raise create_error("the pocket must appear once, on the last line", number)
    if rows and len(rows[0]) == 1:
        raise create_error(f"expected cells with spaces between them, got {rows[0][0][:80]!r}", 0)
    _check_shape(rows, create_error)
    _check_comment_lines(
        text, [number for number, _ in numbered_lines[: len(rows)]], rows, create_error
    )
    cells = [[_SHORT_FORMS.get(cell, cell) for cell in row] for row in rows]
    return LevelFields(*_read_cells(cells, create_error, create_error), _TILES[pocket])


def write_inline(level: LevelFields) -> str:
    """Return `level` in the inline format."""
    lines = [" ".join(row) for row in _write_cells(level)]
    if level.pocket != FLOOR:
        lines.append(f"pocket: {_LETTERS[level.pocket]}")
    return "\n".join(lines)


def check_grid_indentation(node: Node) -> None:
    """Raise ValueError if wrong indentation made YAML read some rows of a grid as comments."""
    _, first_row = next(_iterate_content_lines(node.get_text()), (0, ""))
    width = _count_cells(first_row)
    for line_number, line in node.comments_below:
        is_row = line.endswith("#") and width and _count_cells(line) == width
        if is_row and line.strip("# "):  # a line of only # may be a separator comment
            raise node.create_error(
                "YAML reads this row as a comment, since it or a line above it is indented less "
                "than the first row",
                line_number - node.line,
            )


def _check_comment_lines(
    text: str, line_numbers: list[int], rows: list[list[str]], create_error: RowErrorFactory
) -> None:
    """Raise ValueError if a comment between two rows is a mistyped row, such as `# ball . .`."""
    lines = text.lower().splitlines()
    for row_index, (previous, following) in enumerate(pairwise(line_numbers), start=1):
        for line in lines[previous : following - 1]:
            if _is_mistyped_row(line.split()[1:], len(rows[0])):
                raise create_error(
                    f"{line.strip()[:80]!r} could be a row or a comment: write a row as "
                    f"{len(rows[0])} cells that end in #, or move a comment above the grid",
                    row_index,
                )


def _is_mistyped_row(tokens: list[str], width: int) -> bool:
    """Return whether the tokens after a comment's # are mostly cells, or cells and tile names."""
    cells = [_SHORT_FORMS.get(token, token) for token in tokens]
    words = [cell for cell in cells if cell not in _TILES and cell[:-1] not in set(_AGENT_LETTERS)]
    if ".." in cells and 2 * len(words) <= len(cells):
        return True
    return len(cells) >= width - 2 and len(words) < len(cells) and _TILE_WORDS.issuperset(words)


def _count_cells(row: str) -> int | None:
    """Count the cells of a row in either format. Return None if it contains words."""
    cells = row.split(maxsplit=MAX_GRID_SIZE)
    return len(cells[0]) if len(cells) == 1 else None if _has_words(cells) else len(cells)


def _read_cells(
    cells: list[list[str]],
    create_object_error: RowErrorFactory,
    create_colour_error: RowErrorFactory,
) -> tuple[Array, tuple[int, int], int]:
    agents = [
        (x, y)
        for y, row in enumerate(cells)
        for x, cell in enumerate(row)
        if cell[0] in _AGENT_LETTERS
    ]
    if len(agents) != 1:
        message = f"a level needs one agent ({' '.join(_AGENT_LETTERS)}), found {len(agents)}"
        raise create_object_error(message, agents[1][1] if agents else 0)
    x, y = agents[0]
    agent, doorway = cells[y][x][0], cells[y][x][1:]
    ground_letter = doorway if doorway in _GROUNDS else _LETTERS[TILES_PER_KIND * OPEN_DOOR][0]
    cells[y][x] = ground_letter + doorway

    for row_index, row in enumerate(cells):
        for column, cell in enumerate(row):
            if cell not in _TILES:
                create_error = (
                    create_colour_error if cell[0] in "#" + _OBJECT_LETTERS else create_object_error
                )
                raise create_error(
                    f"{_describe_invalid_cell(cell)} in column {column + 1}", row_index
                )
    grid = np.array([[_TILES[cell] for cell in row] for row in cells], np.uint8)
    _check_border(grid, create_object_error)
    return grid, (x, y), _AGENT_LETTERS.index(agent)


def _check_border(grid: Array, create_error: RowErrorFactory) -> None:
    """Raise on a gap in the border. `Level` checks this too, but cannot report the line."""
    gaps = grid != WALL
    gaps[1:-1, 1:-1] = False
    for y, x in np.argwhere(gaps)[:1].tolist():
        raise create_error(
            f"the border must be wall, but has {get_tile_name(grid[y, x])} at x={x}, y={y}", y
        )


def _write_cells(level: LevelFields) -> list[list[str]]:
    """Encode each cell. The agent's colour letter is that of the door or the ground under it."""
    cells = [[_LETTERS[tile] for tile in row] for row in level.grid.tolist()]
    x, y = level.position
    cells[y][x] = _AGENT_LETTERS[level.direction] + cells[y][x][1]
    return cells


def _describe_invalid_cell(cell: str) -> str:
    if len(cell) != 2:
        return f"expected an object letter and a colour letter, got {cell!r}"
    letter, colour = cell[0], cell[1]
    if letter in _TERRAIN:
        return f"expected {letter!r} as the colour of {letter!r}, got {colour!r}"
    if letter in _OBJECT_LETTERS:
        return f"unknown colour {colour!r} (use one of {_COLOUR_LETTERS}) for the {letter!r}"
    return f"unknown object {letter!r} (use one of #.{_OBJECT_LETTERS}{_AGENT_LETTERS}$~,)"


def _is_valid_pocket(cell: str) -> bool:
    return cell == ".." or bool(MOVABLES >> _TILES.get(cell, WALL) & 1)


def _describe_invalid_pocket(cell: str) -> str:
    return f"the pocket needs o, s or k and one colour of {_COLOUR_LETTERS}, got {cell!r}"


def _parse_grid_block(node: Node) -> tuple[list[str], RowErrorFactory]:
    """Return a grid's rows, and a factory for errors that give a row's line number."""
    if node.is_null:
        raise node.create_error(
            "the grid is empty: without a | after the key, and indented, its rows are comments"
        )
    check_grid_indentation(node)

    # Read one row more than the limit, to detect a grid that is too tall.
    all_rows = (
        (number, row)
        for number, line in _iterate_content_lines(node.get_text())
        for row in line.split()
    )
    numbered_lines = list(islice(all_rows, MAX_GRID_SIZE + 1))
    if not numbered_lines:
        raise node.create_error("the grid has only comments")

    def create_error(message: str, row: int) -> ValueError:
        return node.create_error(message, numbered_lines[row][0])

    rows = [row for _, row in numbered_lines]
    if rows[:3] in (["#"] * 3, ["##"] * 3):
        raise create_error("in this format, cells have no spaces between them", 0)
    _check_shape(rows, create_error)
    return rows, create_error


def _iterate_content_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield (line number, lowercase content), without comments and blank lines."""
    for line_number, line in enumerate(text.lower().splitlines(), start=1):
        comment = _COMMENT_PATTERN.match(line, max(line.rfind("#"), 0))
        if content := (line[: comment.start()] if comment else line).strip():
            yield line_number, content


def _check_shape(rows: Sequence[Sequence[str]], create_error: RowErrorFactory) -> None:
    for row_index, row in enumerate(rows):
        if max(row_index + 1, len(row)) > MAX_GRID_SIZE:
            raise create_error(
                f"the grid is past the limit of {MAX_GRID_SIZE} cells a side", row_index
            )
        if len(row) != len(rows[0]):
            hint = _COMMENT_HINT if "#" in (row, rows[0]) or _has_words(rows[0], row) else ""
            message = f"this row has {len(row)} cells but the first has {len(rows[0])}"
            raise create_error(message + hint, row_index)


def _has_words(*rows: Sequence[str]) -> bool:
    return any(len(cell) > 2 for row in rows for cell in row)


def _format_shape(rows: list[str]) -> str:
    return f"{len(rows[0])}x{len(rows)}"


def _parse_doorway(fields: dict[str, Node]) -> str:
    """Return the colour letter of the agent's cell."""
    node = fields.get("col_doorway")
    if node is None or node.get_lowercase_text() == "null":
        return "."
    if node.get_lowercase_text() in [2 * letter for letter in _GROUNDS]:
        return node.get_lowercase_text()[0]
    if node.get_lowercase_text() not in [".", *_COLOUR_LETTERS]:
        raise node.create_error(
            f'col_doorway is one of {_COLOUR_LETTERS} (quote a lone "#"), or "$$", "~~" or ",,", '
            f"got {node.get_lowercase_text()!r}"
        )
    return node.get_lowercase_text()


def _get_letter(fields: dict[str, Node], key: str) -> str:
    return "." if key not in fields or fields[key].is_null else fields[key].get_lowercase_text()
