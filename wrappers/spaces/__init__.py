"""Problem spaces: the sets of problems that a curriculum samples from."""

from gym_atlas.wrappers.spaces.atlas import AtlasSpace
from gym_atlas.wrappers.spaces.base import EditSettings, ProblemSpace
from gym_atlas.wrappers.spaces.contexts import ContextSpace
from gym_atlas.wrappers.spaces.key_lock import KeyLockSpace
from gym_atlas.wrappers.spaces.sampler import SamplerSpace
from gym_atlas.wrappers.spaces.seeds import SeedSpace
from gym_atlas.wrappers.spaces.team import TeamSpace

__all__ = [
    "AtlasSpace",
    "ContextSpace",
    "EditSettings",
    "KeyLockSpace",
    "ProblemSpace",
    "SamplerSpace",
    "SeedSpace",
    "TeamSpace",
]
