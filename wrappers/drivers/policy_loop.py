"""The loop that runs a policy in a vector environment."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

type Policy = Callable[[Any, Any], Any]
"""`policy(observations, is_first)` returns actions, or a pair of actions and another array."""


class PolicyStep(NamedTuple):
    """The result of one step.

    Attributes:
        output: The policy's second result, such as values, or None.
        has_ended: A mask of the episodes that terminated or were truncated.
        was_autoreset: A mask of the sub-environments whose step was a next-step autoreset.
    """

    output: Any
    rewards: Any
    has_ended: Any
    was_autoreset: Any
    infos: dict[str, Any]


def run_policy(
    policy: Policy, envs: Any, observations: Any, is_first: Any, *, is_next_step: bool
) -> Iterator[PolicyStep]:
    """Step `envs` without end, from the `observations` of a reset and a mask `is_first` of True.

    Args:
        is_next_step: Whether a sub-environment autoresets in the step after its episode ends.
    """
    was_autoreset = ~is_first
    while True:
        result = policy(observations, is_first)
        actions, output = result if isinstance(result, tuple) else (result, None)
        observations, rewards, terminated, truncated, infos = envs.step(actions)
        has_ended = terminated | truncated
        yield PolicyStep(output, rewards, has_ended, was_autoreset, infos)
        if is_next_step:
            is_first, was_autoreset = was_autoreset, has_ended
        else:
            is_first = has_ended
