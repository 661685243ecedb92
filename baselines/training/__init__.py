"""Training runs: the loop, its logs and its output directory."""

from gym_atlas.baselines.training.loop import resume, train

__all__ = ["resume", "train"]
