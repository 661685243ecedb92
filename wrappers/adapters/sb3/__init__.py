"""Adapters for Stable-Baselines3 and sb3-contrib. See `docs/stable-baselines3.md`."""

from gym_atlas.utils.extras import explain_missing_module

with explain_missing_module("pip install stable-baselines3"):
    from gym_atlas.wrappers.adapters.sb3.callback import CurriculumCallback
    from gym_atlas.wrappers.adapters.sb3.dict_observations import patch_vec_env_wrappers
    from gym_atlas.wrappers.adapters.sb3.hindsight import HindsightReplayBuffer
    from gym_atlas.wrappers.adapters.sb3.policy import as_policy
    from gym_atlas.wrappers.adapters.sb3.rollouts import VDSCallback
    from gym_atlas.wrappers.adapters.sb3.vec_env import AtlasVecEnv

patch_vec_env_wrappers()

__all__ = ["AtlasVecEnv", "CurriculumCallback", "HindsightReplayBuffer", "VDSCallback", "as_policy"]
