"""`Atlas-LunarLander-v0`: Gymnasium's lander, with gravity and wind as the context."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from gym_atlas.contexts import ContextBox
from gym_atlas.distributions import Cauchy
from gym_atlas.utils import validation
from gym_atlas.utils.extras import explain_missing_extra
from gym_atlas.utils.jit import Array

with explain_missing_extra("lander"), warnings.catch_warnings():
    # If warnings are errors, this SWIG warning crashes the interpreter.
    warnings.filterwarnings("ignore", "builtin type .* has no __module__", DeprecationWarning)
    import Box2D  # type: ignore[import-untyped]  # noqa: F401
    from gymnasium.envs.box2d.lunar_lander import LunarLander

CONTEXTS = ContextBox(
    [-12, 0],
    [-0.01, 10],
    initial=Cauchy([-3.7, 0], 0.5),
    target=Cauchy([-7, 5], 1),
    names=["gravity", "wind_power"],
)


class LunarLanderEnv(LunarLander):
    """Gymnasium's `LunarLander` with the context (gravity, wind power), and without turbulence.

    The observation is a float32 array of shape `(10,)`: the lander's eight values, then the
    context. `info["is_success"]` is True if the episode ends with the lander at rest.

    Args:
        render_mode: "human", "rgb_array" or None.
    """

    context_box = CONTEXTS

    def __init__(self, *, render_mode: str | None = None) -> None:
        if render_mode is not None:
            validation.validate_choice("render_mode", render_mode, self.metadata["render_modes"])
        super().__init__(render_mode, enable_wind=True, turbulence_power=0.0)
        gym.utils.EzPickle.__init__(self, render_mode=render_mode)
        base_space: Any = self.observation_space
        low, high = np.array(
            [[*base_space.low, *CONTEXTS.low], [*base_space.high, *CONTEXTS.high]], np.float32
        )
        self.observation_space = gym.spaces.Box(low, high)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: The random seed.
            options: `"context"` sets this episode's context. By default it is sampled from the
                target distribution.

        Returns:
            The observation and the info dict.

        Raises:
            ValueError: If the seed, an option or the context is invalid.
        """
        context_option = validation.validate_options(options, ["context"]).get("context")
        context = None if context_option is None else CONTEXTS.validate_contexts(context_option)
        gym.Env.reset(self, seed=None if seed is None else validation.validate_seed(seed))
        if context is None:
            context = CONTEXTS.sample_inside(CONTEXTS.target, 1, self.np_random)[0]
        self.gravity, self.wind_power = context.tolist()  # each reset builds its world from these
        self._context_observation = context.astype(np.float32)
        observation, _ = super().reset()  # it calls `step`, which appends the context
        return observation, {"is_success": False}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply an action, and return (observation, reward, terminated, truncated, info)."""
        hull = self._get_lander_body()
        observation, reward, terminated, truncated, _ = super().step(action)  # type: ignore[no-untyped-call]
        info = {"is_success": terminated and not hull.awake}
        observation = np.concatenate((observation, self._context_observation))
        return observation, float(reward), terminated, truncated, info

    @property
    def context(self) -> Array:
        """The current episode's context: a float64 array of (gravity, wind power)."""
        self._get_lander_body()
        return np.array([self.gravity, self.wind_power])

    def _get_lander_body(self) -> Any:
        if self.lander is None:
            raise gym.error.ResetNeeded("call reset() first")
        return self.lander
