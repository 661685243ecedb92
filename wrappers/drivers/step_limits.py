"""Tracks the effective step limit of episodes, for the curriculum's planner."""

from gym_atlas.engine.state import NO_STEP_LIMIT
from gym_atlas.wrappers.curricula import Curriculum

_MIN_TRUNCATIONS = 5  # resets at one length, before that length counts as a limit


class StepLimitTracker:
    """Combines the declared step limit with one that is inferred from resets in mid-episode.

    The inferred limit is the length of the longest episode, once several resets have truncated an
    episode at exactly that length. An episode that lasts longer withdraws it.

    Args:
        curriculum: Receives every change of the limit.
        declared_limit: The environment's own limit, or None if it has none.

    Attributes:
        limit: The limit in force.
    """

    def __init__(self, curriculum: Curriculum, declared_limit: int | None) -> None:
        self._curriculum = curriculum
        self.limit = self._declared_limit = declared_limit or NO_STEP_LIMIT
        self._outer_limit: int | None = None
        self._max_length = self._truncation_count = 0

    def set_outer_limit(self, limit: int | None) -> None:
        """Set the limit of an enclosing `TimeLimit`. It applies until an episode exceeds it."""
        if limit != self._outer_limit:
            self._outer_limit, self._max_length, self._truncation_count = limit, 0, 0
            self._update_limit()

    def record_length(self, length: int) -> None:
        """Record that an episode has lasted `length` steps."""
        if length > self._max_length:
            self._max_length, self._truncation_count = length, 0
        elif not self._exceeds_detected_limit(length):
            return
        self._update_limit(is_forced=self._exceeds_detected_limit(length))

    def record_truncation(self, length: int) -> None:
        """Record a reset whose longest unfinished episode had `length` steps."""
        self.record_length(length)
        self._truncation_count += length == self._max_length
        self._update_limit()

    def _update_limit(self, is_forced: bool = False) -> None:
        is_inferred = self._truncation_count >= _MIN_TRUNCATIONS
        limit = min(self._declared_limit, self._max_length if is_inferred else NO_STEP_LIMIT)
        if self._outer_limit is not None and self._outer_limit >= self._max_length:
            limit = min(limit, self._outer_limit)
        if limit != self.limit or is_forced:
            self._curriculum.set_step_limit(limit)
            self.limit = limit

    def _exceeds_detected_limit(self, length: int) -> bool:
        """Return whether `length` exceeds a limit that `load` or another wrapper set."""
        space = self._curriculum.space
        if space.step_limit is None or length <= space.step_limit:
            return False
        return bool(space.step_limit != space.get_settings().get("max_episode_steps"))
