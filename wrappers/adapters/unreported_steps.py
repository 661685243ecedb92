"""Access to the steps for which a curriculum has not received values yet."""

import numpy as np

from gym_atlas.wrappers.base import CurriculumMixin


def count_unreported_steps(wrapper: CurriculumMixin | None) -> int:
    """Return how many rows the next `report_values` needs, or 0 if the score needs no values."""
    if wrapper is None or "values" not in wrapper.curriculum.needs:
        return 0
    tracker = wrapper.driver.tracker
    return tracker.step_count - tracker._reported_step_count


def discard_unreported_steps(wrapper: CurriculumMixin | None) -> None:
    """Discard the episodes whose values were lost, so that later reports align with the steps."""
    if wrapper is not None and count_unreported_steps(wrapper):
        tracker = wrapper.driver.tracker
        tracker.discard_episodes(np.flatnonzero(tracker.starts < tracker.step_count))
        tracker.start_new_run()
