"""The KeyLock grid world of Narvekar, Sinapov and Stone (2017). See `docs/sequencing.md`."""

from gym_atlas.key_lock.env import KeyLockEnv
from gym_atlas.key_lock.layout import TARGET, Layout, Subgoal

__all__ = ["TARGET", "KeyLockEnv", "Layout", "Subgoal"]
