"""Recording the rendered frames of a policy's episode."""

from typing import Any

import numpy as np

from gym_atlas.baselines.evaluation import get_evaluation_keywords
from gym_atlas.envs.vector import AtlasVectorEnv
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.problems.problem import Problem
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.drivers.policy_loop import Policy, run_policy
from gym_atlas.wrappers.inspection import require_cpu_env


def record(
    policy: Policy, problem: Problem, *, max_attempts: int = 1, **keywords: Any
) -> list[Array]:
    """Run one episode with the settings of `evaluate`, and return its frames.

    Args:
        policy: `policy(observations, is_first)` returns actions, or `(actions, values)`.
        problem: The problem to run.
        max_attempts: Run up to this many episodes, and return the first success or else the last.
        **keywords: Environment keywords, as in `evaluate`.

    Returns:
        One uint8 RGB array of shape `(height, width, 3)` for the reset and for each step.
    """
    keywords = get_evaluation_keywords(ProblemBatch.pack([problem]), keywords)
    envs = AtlasVectorEnv(1, problems=[problem], render_mode="rgb_array", **keywords)
    require_cpu_env(envs)
    for _ in range(validation.validate_integer("max_attempts", max_attempts, 1)):
        observations, _ = envs.reset()
        frames = list(envs.render() or ())
        for step in run_policy(policy, envs, observations, np.array([True]), is_next_step=True):
            frames += envs.render() or ()
            if step.has_ended[0]:
                break
        if step.infos["is_success"][0]:
            break
    return frames
