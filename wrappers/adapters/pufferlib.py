"""The adapter for PufferLib 3. `docs/libraries.md` shows how to install it with Gymnasium 1."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_atlas.utils.extras import explain_missing_module
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.adapters.manual_reset import ManualResetVectorEnv, get_successes

with explain_missing_module("pip install --no-deps, as gym-atlas's docs/libraries.md shows"):
    from pufferlib import PufferEnv  # type: ignore[import-not-found]


class AtlasPufferEnv(PufferEnv):  # type: ignore[misc]
    """Adapts a vector environment, with or without curriculum wrappers, to a native `PufferEnv`.

    PufferLib's trainer reads only `terminals`, so a truncation sets that too: otherwise returns
    would accumulate across episodes.

    Args:
        envs: A Gymnasium vector environment on the CPU, with a `Box` observation space.
        buf: The shared arrays that PufferLib's vectorisation passes to its environments.

    Raises:
        ValueError: If the observation space is not a `Box`, or `envs` uses same-step autoreset or
            `copy=False`, or does not support `reset_mask`.
    """

    def __init__(self, envs: Any, buf: Any = None) -> None:
        self.envs, self._manual_envs = envs, ManualResetVectorEnv(envs)
        if not isinstance(envs.single_observation_space, gym.spaces.Box):
            raise ValueError(
                "PufferLib needs a Box observation space, got a "
                f"{type(envs.single_observation_space).__name__}: pass observation='features' "
                "to gym.make_vec"
            )
        self.single_observation_space = envs.single_observation_space
        self.single_action_space, self.num_agents = envs.single_action_space, envs.num_envs
        super().__init__(buf)

    @property
    def agents_per_batch(self) -> int:
        """The batch size that the trainer reads under `use_rnn`. The base class misspells it."""
        return self._manual_envs.size

    def report_values(self, values: Any, rewards: Any = None) -> None:
        """Pass the trainer's values for the steps since the last call to the curriculum.

        Args:
            values: The critic's values, of shape `(num_envs, steps)`.
            rewards: Rewards of the same shape. Defaults to those that `step` returned, clipped to
                [-1, 1] as the trainer clips them.

        Raises:
            ValueError: If `envs` has no curriculum wrapper, or a shape is wrong.
        """
        if rewards is None and (recorded := self._manual_envs.get_unreported_rewards()).size:
            rewards = recorded.T.clip(-1, 1)
        rewards = None if rewards is None else np.asarray(rewards).T
        self._manual_envs.report_values(np.asarray(values).T, rewards)

    def reset(self, seed: int | None = None) -> tuple[Array, list[Any]]:
        self.observations[:] = self._manual_envs.reset(seed=seed)[0]
        self.rewards[:], self.terminals[:], self.truncations[:] = 0, False, False
        return self.observations, []

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, list[Any]]:
        try:
            return self._step_and_reset(actions)
        except KeyboardInterrupt:
            self._manual_envs.mark_interrupted()
            raise

    def close(self) -> None:
        self.envs.close()

    def _step_and_reset(self, actions: Array) -> tuple[Array, Array, Array, Array, list[Any]]:
        observations, self.rewards[:], terminated, truncated, infos = self._manual_envs.step(
            actions
        )
        ended, logs = terminated | truncated, []
        self.terminals[:], self.truncations[:] = ended, truncated & ~terminated
        if ended.any():
            observations = self._manual_envs.reset(ended)[0]
            successes, is_reported = get_successes(infos, len(ended))
            if (rows := ended & is_reported).any():
                logs.append({"is_success": successes[rows].astype(np.float32).tolist()})
        self.observations[:] = observations
        return self.observations, self.rewards, self.terminals, self.truncations, logs
