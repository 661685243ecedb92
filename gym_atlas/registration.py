"""The Gymnasium ids, and the entry point that chooses the CPU or the CUDA vector environment.

Nothing here imports Numba until an environment is made.
"""

from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from gym_atlas.envs.vector import AtlasVectorEnv

_GRIDS: list[tuple[str, int, dict[str, object]]] = [
    ("Atlas-MultiRoom-v0", 512, {}),
    ("Atlas-OneRoom-v0", 512, {"rooms": 1}),
    ("Atlas-Cave-v0", 250, {"caves": "training", "reward_horizon": 250}),
]


def register_environments() -> None:
    """Add every `Atlas-*` id to Gymnasium's registry."""
    for env_id, step_limit, keywords in _GRIDS:
        gymnasium.register(
            env_id,
            entry_point="gym_atlas.envs.single:AtlasEnv",
            vector_entry_point="gym_atlas.registration:make_vector_env",
            max_episode_steps=step_limit,
            kwargs=keywords,
            # The environment makes these checks itself; as wrappers they would slow every step.
            order_enforce=False,
            disable_env_checker=True,
        )

    gymnasium.register(
        "Atlas-PointMass-v0",
        entry_point="gym_atlas.point_mass.env:PointMassEnv",
        vector_entry_point="gym_atlas.point_mass.env:create_vector_env",
        max_episode_steps=200,
        order_enforce=False,
        disable_env_checker=True,
    )
    gymnasium.register(
        "Atlas-LunarLander-v0",
        entry_point="gym_atlas.lunar_lander.env:LunarLanderEnv",
        max_episode_steps=1000,
        order_enforce=False,
        disable_env_checker=True,
    )
    gymnasium.register(
        "Atlas-KeyLock-v0", entry_point="gym_atlas.key_lock:KeyLockEnv", max_episode_steps=200
    )


def make_vector_env(num_envs: int = 1, **keywords: Any) -> "AtlasVectorEnv":
    """Create the native vector environment on the device that `device` names.

    Args:
        num_envs: The number of sub-environments.
        **keywords: Those of `AtlasVectorEnv` or `CudaVectorEnv`. Without `max_episode_steps`,
            which `gym.make_vec` passes from the spec, there is no step limit.
    """
    from gym_atlas.utils.devices import is_cuda
    from gym_atlas.utils.extras import require_extra

    keywords.setdefault("max_episode_steps", None)
    if is_cuda(keywords.get("device", "cpu")):
        require_extra("cuda")
        from gym_atlas.cuda.vector import CudaVectorEnv

        return CudaVectorEnv(num_envs, **keywords)
    from gym_atlas.envs.vector import AtlasVectorEnv

    return AtlasVectorEnv(num_envs, **keywords)
