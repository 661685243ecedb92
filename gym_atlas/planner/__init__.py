"""The planner: finds a plan for a problem or proves it unsolvable. See `docs/planner.md`."""

from gym_atlas.planner.batch import (
    DEFAULT_BUDGET,
    SOLVED,
    STATUS_NAMES,
    UNKNOWN,
    UNSOLVABLE,
    Planner,
    Plans,
)
from gym_atlas.planner.demonstrations import Demonstrations, demonstrate
from gym_atlas.planner.expert import Expert
from gym_atlas.planner.solution import Solution, solve
from gym_atlas.planner.solver import NO_PLAN, UNDECIDED

__all__ = [
    "DEFAULT_BUDGET",
    "NO_PLAN",
    "SOLVED",
    "STATUS_NAMES",
    "UNDECIDED",
    "UNKNOWN",
    "UNSOLVABLE",
    "Demonstrations",
    "Expert",
    "Planner",
    "Plans",
    "Solution",
    "demonstrate",
    "solve",
]
