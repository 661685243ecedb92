"""Draws a reward machine: completely if that is legible, and otherwise only its next edges."""

from functools import lru_cache

from gym_atlas.rendering import layered_layout, partial_layout
from gym_atlas.rendering.canvas import (
    BACKGROUND,
    FAILURE_COLOUR,
    FONT_SIZE,
    FOREGROUND,
    HIGHLIGHT,
    LINE,
    MUTED,
    SUCCESS_COLOUR,
    SURFACE,
    Canvas,
    measure_text_width,
)
from gym_atlas.rendering.diagram import STATE_RADIUS, Diagram
from gym_atlas.tasks.edges import ACCEPT, get_state_name
from gym_atlas.tasks.graph import find_live_states
from gym_atlas.tasks.reward_machine import RewardMachine
from gym_atlas.utils.jit import Array

PANEL_WIDTH, PANEL_HEIGHT = 544, 528

_MARGIN = 12 + 12j
_AVAILABLE_SIZE = complex(PANEL_WIDTH, PANEL_HEIGHT) - 2 * _MARGIN
_CAPTION_HEIGHT = 24
_MIN_SCALE, _MAX_SCALE = 0.6, 1.2
_MAX_STATES, _MAX_EDGES = 24, 32  # above these, a full layout is not attempted


@lru_cache(maxsize=128)
def draw_machine(task: RewardMachine, state: int) -> Array:
    """Return a read-only, fixed-size panel that highlights `state` and its outgoing edges."""
    canvas = Canvas(PANEL_WIDTH, PANEL_HEIGHT)
    diagram, available_size = _compute_full_layout(task), _AVAILABLE_SIZE
    if diagram is None:
        available_size -= _CAPTION_HEIGHT * 1j
        diagram = partial_layout.compute_partial_layout(
            task, state, available_size.imag, available_size.imag / _MIN_SCALE
        )
        caption = f"the next {len(diagram.arrows)} of {len(task.edges)} edges"
        left = (
            complex(
                PANEL_WIDTH - measure_text_width(caption), 2 * PANEL_HEIGHT - _CAPTION_HEIGHT * 1.5
            )
            / 2
        )
        canvas.draw_text(left, caption, MUTED)
        scale = min(diagram.compute_fit_scale(available_size), 1)
    else:
        scale = min(diagram.compute_fit_scale(available_size), _MAX_SCALE)
    canvas.set_transform(_MARGIN + (available_size - diagram.size * scale) / 2, scale)

    for arrow in sorted(diagram.arrows, key=lambda arrow: arrow.source == state):
        canvas.draw_arrow(arrow.points, HIGHLIGHT if arrow.source == state else LINE)
    for arrow in diagram.arrows:
        arrow.label.draw(canvas, arrow.label_centre, is_live=arrow.source == state)
    live_states = find_live_states(task.edges)
    for drawn_state, centre in diagram.states:
        _draw_state(
            canvas,
            centre,
            drawn_state,
            is_current=drawn_state == state,
            is_dead=drawn_state not in live_states,
        )
    return canvas.get_pixels()


@lru_cache(maxsize=128)
def _compute_full_layout(task: RewardMachine) -> Diagram | None:
    """Return the layout of the complete reward machine, or None if it would be illegible."""
    if task.num_states > _MAX_STATES or len(task.edges) > _MAX_EDGES:
        return None
    diagram = layered_layout.compute_layered_layout(task, narrow=False)
    if diagram.compute_fit_scale(_AVAILABLE_SIZE) < 1:
        narrow = layered_layout.compute_layered_layout(task, narrow=True)
        diagram = max(
            diagram, narrow, key=lambda candidate: candidate.compute_fit_scale(_AVAILABLE_SIZE)
        )
    return diagram if diagram.compute_fit_scale(_AVAILABLE_SIZE) >= _MIN_SCALE else None


def _draw_state(
    canvas: Canvas, centre: complex, state: int, *, is_current: bool, is_dead: bool
) -> None:
    terminal_colour = SUCCESS_COLOUR if state == ACCEPT else FAILURE_COLOUR if is_dead else None
    if is_current:
        fill = outline = terminal_colour or HIGHLIGHT
        text_colour = BACKGROUND
    else:
        fill, outline, text_colour = (
            SURFACE,
            terminal_colour or MUTED,
            terminal_colour or FOREGROUND,
        )
    if state == ACCEPT:
        canvas.draw_circle(centre, STATE_RADIUS + 1, BACKGROUND, outline)
    canvas.draw_circle(centre, STATE_RADIUS - 2.5 * (state == ACCEPT), fill, outline)
    name = get_state_name(state)
    size = FONT_SIZE * min(1, 1.5 * STATE_RADIUS / measure_text_width(name))
    canvas.draw_text(centre - measure_text_width(name, size) / 2, name, text_colour, size)
