"""Checks the vector environments and reward wrappers that enclose a curriculum wrapper."""

from typing import Any

import numpy as np

from gym_atlas.envs.call_stack import find_calling_wrappers
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.curricula.base import SHARING_HINT
from gym_atlas.wrappers.inspection import REWARD_WRAPPERS, get_step_limit

# By name, so that no library is imported: Gymnasium's, SB3's, Tianshou's, TorchRL's, PufferLib's.
_IN_PROCESS_VECTORS = {"SyncVectorEnv", "DummyVecEnv", "DummyVectorEnv", "SerialEnv", "Serial"}
_SUBPROCESS_VECTORS = {"AsyncVectorEnv"}


def check_curriculum_is_shared(env: Any, curriculum: Curriculum) -> None:
    """Raise ValueError if the enclosing vector environment has a curriculum per sub-environment.

    The vector environment is found on the call stack, while it creates or resets `env`.
    Sub-environments with different ids or settings may have separate curricula.
    """
    if curriculum.is_shared:
        return
    base_env = env.unwrapped
    spec = getattr(base_env, "spec", None)
    scalars = {name: value for name, value in vars(base_env).items() if np.isscalar(value)}
    key = (
        type(base_env),
        get_step_limit(env),
        repr(scalars if spec is None else (spec.id, spec.kwargs)),
    )
    for vector_env in find_calling_wrappers(("__init__", "reset")):
        names = _get_class_names(vector_env)
        if names & _SUBPROCESS_VECTORS and len(vars(vector_env).get("env_fns", ())) > 1:
            raise ValueError(
                f"each worker of this {type(vector_env).__name__} would have a curriculum of its "
                f"own. {SHARING_HINT}"
            )
        if names & _IN_PROCESS_VECTORS:
            curricula = vars(vector_env).setdefault("_curricula_by_env", {})
            if curricula.setdefault(key, curriculum) is not curriculum:
                raise ValueError(
                    f"each sub-environment of this {type(vector_env).__name__} has a curriculum of "
                    "its own. Wrap the vector, as in Mutation(gym.make_vec(...)), or make one "
                    "shared = ACCEL() and give every sub-environment "
                    "CurriculumWrapper(env, shared)"
                )


def find_reward_wrapper() -> str | None:
    """Return the name of a reward-changing wrapper on the call stack, or None."""
    for wrapper in find_calling_wrappers():
        is_vec_normalize = getattr(wrapper, "__dict__", {}).get("norm_reward")
        if is_vec_normalize or _get_class_names(wrapper) & REWARD_WRAPPERS:
            return type(wrapper).__name__
    return None


def _get_class_names(instance: Any) -> set[str]:
    return {cls.__name__ for cls in type(instance).__mro__}
