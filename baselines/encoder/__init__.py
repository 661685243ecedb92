"""The encoder of observations, with its graph network over the reward machine."""

from gym_atlas.baselines.encoder.modules import Encoder

__all__ = ["Encoder"]
