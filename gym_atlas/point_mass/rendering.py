"""Renders PointMass as an RGB frame."""

from gym_atlas.point_mass.physics import GOAL_RADIUS, GOAL_Y, HALF_HEIGHT, HALF_WIDTH
from gym_atlas.rendering.canvas import FOREGROUND, HIGHLIGHT, LINE, SUCCESS_COLOUR, SURFACE, Canvas
from gym_atlas.utils.jit import Array, Record

_PIXELS_PER_UNIT, _MARGIN = 32, 16  # pixels
_WALL_THICKNESS, _MASS_RADIUS = 6, 6
_VELOCITY_LINE_SECONDS = 0.25  # the line shows the displacement over this time


def render_point_mass(mass: Record) -> Array:
    """Draw the room from above, with the start at the top."""
    room_size = 2 * _PIXELS_PER_UNIT * complex(HALF_WIDTH, HALF_HEIGHT)
    size = room_size + 2 * complex(_MARGIN, _MARGIN)
    canvas = Canvas(int(size.real), int(size.imag))
    canvas.set_transform(size / 2, 1)
    canvas.draw_rectangle(0, room_size, SURFACE, LINE)
    centre, half_width = mass["door_centre"], mass["door_width"] / 2
    for left, right in ((-HALF_WIDTH, centre - half_width), (centre + half_width, HALF_WIDTH)):
        if left < right:
            length = _PIXELS_PER_UNIT * (right - left)
            canvas.draw_rectangle(
                _convert_to_pixels((left + right) / 2, 0),
                complex(length, _WALL_THICKNESS),
                FOREGROUND,
                FOREGROUND,
            )
    canvas.draw_circle(
        _convert_to_pixels(0, GOAL_Y), _PIXELS_PER_UNIT * GOAL_RADIUS, SURFACE, SUCCESS_COLOUR
    )
    position = _convert_to_pixels(mass["x"], mass["y"])
    canvas.draw_line(
        [position, position + _VELOCITY_LINE_SECONDS * _convert_to_pixels(mass["vx"], mass["vy"])],
        HIGHLIGHT,
    )
    canvas.draw_circle(position, _MASS_RADIUS, HIGHLIGHT, HIGHLIGHT)
    return canvas.get_pixels()


def _convert_to_pixels(x: float, y: float) -> complex:
    return _PIXELS_PER_UNIT * complex(x, -y)
