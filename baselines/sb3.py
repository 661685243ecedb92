"""The graph encoder as a features extractor for Stable-Baselines3."""

from gymnasium import spaces

from gym_atlas.utils import validation
from gym_atlas.utils.extras import explain_missing_module

with explain_missing_module("pip install stable-baselines3"):
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from torch import Tensor

from gym_atlas.baselines.encoder.modules import Encoder

_REQUIRED_KEYS = ("image", "rm_edges", "rm_literals", "rm_state")


class GraphExtractor(BaseFeaturesExtractor):
    """A features extractor that wraps `Encoder`. Its output does not depend on padding.

    A graph network over the reward machine computes the tile embeddings that encode the view.

    >>> GraphExtractor(gym.make("Atlas-MultiRoom-v0").observation_space).features_dim
    256

    Args:
        observation_space: The environment's Dict observation space.
        features_dim: The size of the output.
        width: The graph network's units per reward machine state.
        depth: The graph network's rounds of message passing.

    Raises:
        ValueError: If `observation_space` lacks a required key, or its image was transformed.
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        features_dim: int = 256,
        width: int = 32,
        depth: int = 4,
    ) -> None:
        subspaces = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        if not all(key in subspaces for key in _REQUIRED_KEYS):
            raise ValueError(
                f"GraphExtractor needs the Dict observation, with {', '.join(_REQUIRED_KEYS)}; "
                f"got {observation_space}"
            )
        image = subspaces["image"]
        if not isinstance(image, spaces.Box) or image.dtype != "uint8" or image.shape[2:] != (3,):
            raise ValueError(
                "GraphExtractor needs the image as the environment gives it, with dtype uint8 and "
                f"shape (view_size, view_size, 3); got {image}"
            )
        super().__init__(
            observation_space, validation.validate_integer("features_dim", features_dim, 1)
        )
        self.encoder = Encoder(features_dim, image.shape[0], width, depth)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        """Encode a batch of observations.

        Args:
            observations: The dict observations, as preprocessed by Stable-Baselines3.

        Returns:
            Features of shape `(batch, features_dim)`.
        """
        # Stable-Baselines3 one-hot encodes rm_state, and casts the rest to float without loss.
        state = observations["rm_state"].argmax(-1)
        return self.encoder(observations | {"rm_state": state})  # type: ignore[no-any-return]
