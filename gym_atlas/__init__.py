"""MiniGrid environments in which every episode pairs a level with a reward-machine task."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from gym_atlas.registration import register_environments

# These load Numba, so they are imported lazily: `gym-atlas --help` needs none of them.
if TYPE_CHECKING:
    from gym_atlas.envs.team.factories import aec_env, parallel_env
    from gym_atlas.levels.level import Level
    from gym_atlas.planner.solution import Solution, solve
    from gym_atlas.problems.problem import Problem
    from gym_atlas.problems.problem_set import save_problems
    from gym_atlas.suites.loading import load_problems
    from gym_atlas.tasks.edges import Edge
    from gym_atlas.tasks.reward_machine import RewardMachine
else:
    _LAZY_MODULES = {
        "Edge": "tasks.edges",
        "Level": "levels.level",
        "Problem": "problems.problem",
        "RewardMachine": "tasks.reward_machine",
        "Solution": "planner.solution",
        "aec_env": "envs.team.factories",
        "load_problems": "suites.loading",
        "parallel_env": "envs.team.factories",
        "save_problems": "problems.problem_set",
        "solve": "planner.solution",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_MODULES})


__all__ = [
    "Edge",
    "Level",
    "Problem",
    "RewardMachine",
    "Solution",
    "aec_env",
    "load_problems",
    "parallel_env",
    "save_problems",
    "solve",
]

# In a source checkout, `wrappers/` and `baselines/` are siblings of this package's directory.
_repository_root = Path(__file__).parents[1]
if (_repository_root / "setup.py").is_file():
    __path__.append(str(_repository_root))

register_environments()
