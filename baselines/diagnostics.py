"""Overfitting diagnostics for any policy: the generalisation and shift gaps. No torch needed."""

import os
from copy import deepcopy
from typing import Any

import numpy as np

from gym_atlas import load_problems
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.cave import settings_for
from gym_atlas.problems.batch import ProblemBatch, ProblemList
from gym_atlas.utils import validation
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.drivers.policy_loop import Policy
from gym_atlas.wrappers.spaces import AtlasSpace


def generalisation_gap(
    policy: Policy, training: Any, test: Any, episodes: int = 4, **keywords: Any
) -> float:
    """Return the mean return on the training problems minus that on the test problems.

    Args:
        policy: The policy, as in `evaluate`.
        training: The training problems: a suite name, a path, or a collection of problems.
        test: The test problems, in the same forms.
        episodes: The number of episodes per problem.
        **keywords: Passed to `evaluate`.
    """
    training_return, test_return = (
        _compute_mean_return(policy, problems, episodes, keywords) for problems in (training, test)
    )
    return training_return - test_return


def shift_gap(
    policy: Policy,
    curriculum: Curriculum,
    training: Any,
    episodes: int = 4,
    *,
    draws: int = 2048,
    **keywords: Any,
) -> float:
    """Return the mean return on a curriculum's current distribution minus that on `training`.

    Args:
        policy: The policy, as in `evaluate`.
        curriculum: A curriculum of ATLAS problems or caves. It is not modified.
        training: The initial training set: a suite name, a path, or a collection of problems.
        episodes: The number of episodes per problem of `training`.
        draws: The number of problems to sample from `curriculum`. Each is played once, except
            for score-only draws, which are skipped.
        **keywords: Passed to `evaluate`.

    Raises:
        ValueError: If `curriculum` has another problem space, or all draws are score-only.
    """
    is_name_or_path = isinstance(training, str | os.PathLike)
    batch = ProblemBatch.pack(load_problems(training) if is_name_or_path else training)
    keywords = settings_for(batch) | keywords  # even if the largest cave is not drawn
    curriculum_return = _compute_mean_return(
        policy, sample_training_problems(curriculum, draws), 1, keywords
    )
    return curriculum_return - _compute_mean_return(policy, ProblemList(batch), episodes, keywords)


def sample_training_problems(curriculum: Curriculum, draws: int = 2048) -> Any:
    """Sample `draws` problems from a copy of `curriculum`, and drop the score-only ones."""
    if not isinstance(curriculum, Curriculum) or not isinstance(curriculum.space, AtlasSpace):
        raise ValueError(f"expected a curriculum of ATLAS problems or caves, got {curriculum!r}")
    count = validation.validate_integer("draws", draws, 1)
    samples = curriculum.apply(lambda original: deepcopy(original).sample(count))
    if not samples.tickets["train"].any():
        raise ValueError(
            f"{type(curriculum).__name__} has no training problems yet: "
            f"all {count} draws were score-only"
        )
    return curriculum.space.unpack(samples.problems[np.flatnonzero(samples.tickets["train"])])


def _compute_mean_return(
    policy: Policy, problems: Any, episodes: int, keywords: dict[str, Any]
) -> float:
    return evaluate(policy, problems, episodes, cvar=None, **keywords).mean_return
