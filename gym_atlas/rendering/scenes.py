"""Renders a problem, a level with its task, as an image or as text."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from gym_atlas.engine.visibility import MAX_VIEW_SIZE
from gym_atlas.levels.defaults import DEFAULT_VIEW_SIZE
from gym_atlas.levels.formats import MAX_GRID_SIZE
from gym_atlas.levels.level import Level
from gym_atlas.levels.tiles import FLOOR, get_tile_name
from gym_atlas.problems.batch import ProblemCollection, list_problems
from gym_atlas.problems.problem import Problem
from gym_atlas.rendering.canvas import (
    FOREGROUND,
    LINE,
    MUTED,
    Canvas,
    create_blank_frame,
    load_font,
    measure_text_width,
)
from gym_atlas.rendering.frames import paste_image, tile_up
from gym_atlas.rendering.grid import draw_level
from gym_atlas.rendering.reward_machine import PANEL_HEIGHT, PANEL_WIDTH, draw_machine
from gym_atlas.rendering.sprites import draw_tile
from gym_atlas.tasks.edges import ACCEPT, START, get_state_name
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_BLOCK_SIZE = 16  # video codecs require frame dimensions that are multiples of this
_MARGIN = 16
_MIN_GRID_PIXELS, _MAX_GRID_PIXELS, _PIXELS_PER_CELL = 456, 768, 16
_CARRIED_TILE_SIZE, _CARRIED_GAP, _CARRIED_WIDTH = 32, 8, 192

_THUMBNAIL_GRID_PIXELS = 224
_CAPTION_HEIGHT = 48
_NAME_FONT_SIZE, _DETAIL_FONT_SIZE = 13, 12


def picture(
    problem: Problem,
    state: int = START,
    *,
    view_size: int = DEFAULT_VIEW_SIZE,
    grid_size: int | None = None,
    teammates: Sequence[Level] = (),
) -> Array:
    """Render a level beside its task's reward machine.

    Args:
        problem: The problem to render.
        state: The current reward machine state. It and its outgoing edges are highlighted.
        view_size: The side length in cells of the agent's view, which is highlighted. Must be odd.
        grid_size: The longest side of any level in the same video; by default, this level's.
            The image size depends on nothing else.
        teammates: One `Level` per other agent of a team, each with the same grid. Every agent's
            tile then shows its index and its carried object.

    Returns:
        A uint8 array of shape `(height, width, 3)`.

    Raises:
        ValueError: If an argument is out of range, or a teammate has a different grid.
    """
    state = _validate_state(problem, state)
    teammates = validation.validate_list("teammates", teammates)
    _check_teammates(problem.level, teammates)
    view_size = validation.validate_integer("view_size", view_size, 1, MAX_VIEW_SIZE)
    if view_size % 2 == 0:
        raise ValueError(f"view_size must be odd, got {view_size}")
    longest_side = max(problem.level.grid.shape)
    if grid_size is not None:
        longest_side = validation.validate_integer(
            "grid_size", grid_size, longest_side, MAX_GRID_SIZE
        )

    side = min(max(longest_side * _PIXELS_PER_CELL, _MIN_GRID_PIXELS), _MAX_GRID_PIXELS)
    footer_height = _CARRIED_GAP + _CARRIED_TILE_SIZE
    left_width, height = (
        _round_up_to_block(_MARGIN + side),
        _round_up_to_block(side + footer_height + 2 * _MARGIN),
    )
    frame = create_blank_frame(left_width + PANEL_WIDTH, height)

    grid_image = draw_level(problem.level, side, view_size, teammates)
    x, y = (
        _MARGIN + (side - grid_image.shape[1]) // 2,
        (height - footer_height - grid_image.shape[0]) // 2,
    )
    paste_image(frame, grid_image, x, y)
    if not teammates:
        paste_image(
            frame,
            _draw_carried_object(problem.level.pocket),
            x,
            y + grid_image.shape[0] + _CARRIED_GAP,
        )
    paste_image(frame, draw_machine(problem.task, state), left_width, (height - PANEL_HEIGHT) // 2)
    return frame


def as_text(problem: Problem, state: int = START, *, teammates: Sequence[Level] = ()) -> str:
    """Render a level and its task as text.

    Args:
        problem: The problem to render.
        state: The current reward machine state. Its outgoing edges are prefixed with `>`.
        teammates: One `Level` per other agent of a team, each with the same grid.

    Returns:
        The grid, the state and one line per edge.

    Raises:
        ValueError: If `state` is out of range, or a teammate has a different grid.
    """
    state = _validate_state(problem, state)
    teammates = validation.validate_list("teammates", teammates)
    _check_teammates(problem.level, teammates)
    edges = zip(problem.task.edges, str(problem.task).splitlines(), strict=True)
    return "\n".join(
        [
            _format_team([problem.level, *teammates]) if teammates else str(problem.level),
            f"state: {get_state_name(state)}" + (" (accepted)" if state == ACCEPT else ""),
            *(f"{'>' if edge.source == state else ' '} {line}" for edge, line in edges),
        ]
    )


def contact_sheet(problems: ProblemCollection) -> Array:
    """Render a thumbnail of each problem's level, captioned with its name and its task's size.

    Args:
        problems: A mapping from names to problems. Any other collection is named "0", "1", ...

    Returns:
        A uint8 array of shape `(height, width, 3)`.
    """
    problem_list = list_problems(problems)
    names = problems if isinstance(problems, Mapping) else range(len(problem_list))
    return tile_up(map(_draw_thumbnail, map(str, names), problem_list))


def _validate_problem(problem: Problem) -> Problem:
    if not isinstance(problem, Problem):
        raise ValueError(f"expected a Problem, got {problem!r}")
    return problem


def _validate_state(problem: Problem, state: int) -> int:
    return validation.validate_integer(
        "state", state, 0, _validate_problem(problem).task.num_states - 1
    )


def _check_teammates(level: Level, teammates: Sequence[Level]) -> None:
    for teammate in teammates:
        if not isinstance(teammate, Level) or not np.array_equal(teammate.grid, level.grid):
            raise ValueError(
                f"each teammate must be a Level with the problem's grid, got {teammate!r}"
            )


def _format_team(team: Sequence[Level]) -> str:
    """Return the grid with every agent in it, followed by one line per agent."""
    grids = [[row.split() for row in str(agent).splitlines()[: agent.height]] for agent in team]
    lines = []
    for agent_index, (agent, cells) in enumerate(zip(team, grids, strict=True)):
        x, y = agent.position
        grids[0][y][x] = cells[y][x]
        carried_name = "nothing" if agent.pocket == FLOOR else get_tile_name(agent.pocket)
        lines.append(f"agent_{agent_index}: {x=}, {y=}, carrying {carried_name}")
    return "\n".join([*map(" ".join, grids[0]), *lines])


def _round_up_to_block(pixels: int) -> int:
    return math.ceil(pixels / _BLOCK_SIZE) * _BLOCK_SIZE


@cache
def _draw_carried_object(carried_tile: int) -> Array:
    canvas = Canvas(_CARRIED_WIDTH, _CARRIED_TILE_SIZE)
    text, colour = (
        ("nothing", MUTED) if carried_tile == FLOOR else (get_tile_name(carried_tile), FOREGROUND)
    )
    left = complex(_CARRIED_TILE_SIZE + _CARRIED_GAP, _CARRIED_TILE_SIZE / 2)
    canvas.draw_text(left, "carrying", MUTED)
    canvas.draw_text(left + measure_text_width("carrying "), text, colour)
    pixels = canvas.get_pixels().copy()
    paste_image(pixels, draw_tile(carried_tile, _CARRIED_TILE_SIZE), 0, 0)
    slot = pixels[:, :_CARRIED_TILE_SIZE]
    slot[[0, -1]] = slot[:, [0, -1]] = LINE
    return pixels


def _draw_thumbnail(name: str, problem: Problem) -> Array:
    side, task = _THUMBNAIL_GRID_PIXELS, problem.task
    pixels = create_blank_frame(side + _MARGIN, _MARGIN + side + _CAPTION_HEIGHT)
    grid_image = draw_level(problem.level, side, DEFAULT_VIEW_SIZE)
    paste_image(
        pixels,
        grid_image,
        (pixels.shape[1] - grid_image.shape[1]) // 2,
        _MARGIN + side - grid_image.shape[0],
    )

    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    x, y = image.width // 2, _MARGIN + side + _CAPTION_HEIGHT // 3
    detail = f"{task.num_states} states, {len(task.edges)} edge{'s' * (len(task.edges) != 1)}"
    draw.text((x, y), _elide_name(name, side), FOREGROUND, load_font(_NAME_FONT_SIZE), "mm")
    draw.text((x, y + _CAPTION_HEIGHT // 3), detail, MUTED, load_font(_DETAIL_FONT_SIZE), "mm")
    return np.asarray(image)


def _elide_name(name: str, width: int) -> str:
    """Elide the middle of `name` to fit `width`, since the names in a set differ at their ends."""
    elided = name = " ".join(name.split())
    end_length = min(len(name) // 2, width // _NAME_FONT_SIZE * 2)
    while load_font(_NAME_FONT_SIZE).getlength(elided) > width:
        end_length -= 1
        elided = f"{name[:end_length]}...{name[-end_length:]}"
    return elided
