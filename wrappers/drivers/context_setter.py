"""A wrapper that adds context support to any environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_atlas.contexts import ContextBox
from gym_atlas.distributions import validate_finite_vector
from gym_atlas.utils.jit import Array


class ContextSetter(gym.Wrapper[Any, Any, Any, Any]):
    """Turn `reset(options={"context": c})` into `setter(env.unwrapped, c)` followed by a reset.

    A curriculum wrapper adds this automatically, except to sub-environments in other processes.

    >>> env = ContextSetter(gym.make("Pendulum-v1"), lambda env, c: setattr(env, "g", c[0]))
    >>> _ = env.reset(options={"context": [3.7]})
    >>> float(env.unwrapped.g)
    3.7

    Args:
        env: A single environment.
        setter: `setter(env, context)` applies a context vector to the unwrapped environment.

    Attributes:
        default_contexts: If set, a reset without a context samples one from this box's target.
    """

    default_contexts: ContextBox | None = None

    def __init__(self, env: gym.Env[Any, Any], setter: Callable[[Any, Array], object]) -> None:
        super().__init__(env)
        self.context_setter = setter
        self._context_rng = np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        remaining_options = dict(options or {})
        context, box = remaining_options.pop("context", None), self.default_contexts
        if seed is not None:
            self._context_rng = np.random.default_rng(seed)
        if context is None and box is not None:  # or the last training context would stay set
            context = box.sample_inside(box.target, 1, self._context_rng)[0]
        if context is not None:
            self.context_setter(self.unwrapped, validate_finite_vector("a context", context).copy())
        return self.env.reset(seed=seed, options=remaining_options or None)
