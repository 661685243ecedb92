"""A user program that `make typecheck` checks with mypy against the installed package.

`gym_atlas` imports its names lazily, and a type checker must still infer the type of each.
"""

from typing import assert_type

import gym_atlas
from gym_atlas import Edge, Level, Problem, RewardMachine, Solution, load_problems, solve
from gym_atlas.wrappers.curricula import PLR, Curriculum

level = assert_type(Level.parse("# # #\n# > #\n# # #"), Level)
task = assert_type(RewardMachine.parse("front_ball"), RewardMachine)
assert_type(task.edges[0], Edge)
assert_type(solve(Problem(level, task)), Solution)
gym_atlas.save_problems(load_problems("challenge"), "problems.npz")
env_factories = gym_atlas.parallel_env, gym_atlas.aec_env
curriculum: Curriculum = PLR()

# Strict mypy fails on an ignore that is not needed.
solve(level)  # type: ignore[arg-type]
misspelt = gym_atlas.Levle  # type: ignore[attr-defined]
