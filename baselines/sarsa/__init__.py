"""KeyLock's Sarsa(λ) agents."""

from gym_atlas.baselines.sarsa.agent import Sarsa

__all__ = ["Sarsa"]
