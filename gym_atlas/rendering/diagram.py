"""The geometry of a reward machine diagram, as computed by the layout algorithms."""

from typing import NamedTuple

from gym_atlas.rendering.edge_labels import EdgeLabel

STATE_RADIUS = 16

_CURVE_STEPS = 16


class Arrow(NamedTuple):
    """An edge, as a polyline from its source state to its target that passes behind its label."""

    source: int
    points: list[complex]
    label: EdgeLabel
    label_centre: complex


class Diagram(NamedTuple):
    """States and arrows in a box from 0 to `size`. A state may appear more than once."""

    size: complex
    states: list[tuple[int, complex]]
    arrows: list[Arrow]

    def compute_fit_scale(self, available_size: complex) -> float:
        """Return the largest scale at which the diagram fits in `available_size`."""
        return min(available_size.real / self.size.real, available_size.imag / self.size.imag)


def sample_bezier_curve(
    start: complex, start_handle: complex, end: complex, end_handle: complex
) -> list[complex]:
    """Return points along a cubic Bézier curve. Each handle is an offset from its endpoint."""
    times = (step / _CURVE_STEPS for step in range(_CURVE_STEPS + 1))
    return [
        (1 - t) ** 3 * start
        + 3 * t * (1 - t) * ((1 - t) * (start + start_handle) + t * (end + end_handle))
        + t**3 * end
        for t in times
    ]
