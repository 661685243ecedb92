"""A callback that passes the agent's transitions to a VDS curriculum."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula.contextual.exploration.rollouts import Rollout
from gym_atlas.wrappers.curricula.contextual.vds import VDS


class VDSCallback(BaseCallback):
    """Fits a `VDS` to the agent's transitions and deterministic policy, without normalization.

    Transitions are recorded at each step. The rollout buffer is unsuitable: it has unclipped
    actions, a bootstrap value in the reward of each truncated step, and no final observations.

    Args:
        curriculum: The `VDS` in the environment's curriculum wrapper.
        learn_every: The minimum number of steps between fits, which run at the end of a rollout.

    Raises:
        ValueError: If `curriculum` is not a `VDS`. `learn` raises if observations are not arrays.
    """

    def __init__(self, curriculum: VDS, learn_every: int = 2048) -> None:
        super().__init__()
        if not isinstance(curriculum, VDS):
            raise ValueError(f"curriculum must be a VDS, got {curriculum!r}")
        self.curriculum = curriculum
        self.learn_every = validation.validate_integer("learn_every", learn_every, 1, 2**62)
        self._steps: list[Rollout] = []

    def _on_training_start(self) -> None:
        model = self.model
        if not isinstance(model._last_obs, np.ndarray):
            raise ValueError("VDS needs observations that are arrays: flatten them")
        self._normaliser = model.get_vec_normalize_env()
        self._observations = self._get_unnormalized(model._last_obs)
        self._is_first = np.full(model.n_envs, not model.num_timesteps)

    def _on_step(self) -> bool:
        step, normaliser = self.locals, self._normaliser
        new_observations, dones = self._get_unnormalized(step["new_obs"]), step["dones"].copy()
        next_observations, terminated = new_observations.copy(), dones.copy()
        for env_index in dones.nonzero()[0].tolist():
            info = step["infos"][env_index]
            final_observation = info["terminal_observation"]
            next_observations[env_index] = (
                normaliser.unnormalize_obs(final_observation) if normaliser else final_observation
            )
            terminated[env_index] = not info.get("TimeLimit.truncated", False)
        # Off-policy algorithms have no `clipped_actions`, since their `actions` are in bounds.
        actions = step.get("clipped_actions", step["actions"]).copy()
        rewards = normaliser.get_original_reward() if normaliser else step["rewards"].copy()
        self._steps.append(
            Rollout(
                self._observations, actions, rewards, next_observations, terminated, self._is_first
            )
        )
        self._observations, self._is_first = new_observations, dones
        return True

    def _on_rollout_end(self) -> None:
        if len(self._steps) * self.model.n_envs >= self.learn_every:
            steps, self._steps = self._steps, []
            rollout = Rollout(*map(np.concatenate, zip(*steps, strict=True)))
            discount = vars(self.model)["gamma"]
            self.curriculum.learn(rollout, self._select_actions, self.model.action_space, discount)

    def _get_unnormalized(self, observations: Array) -> Array:
        return np.array(self._normaliser.get_original_obs() if self._normaliser else observations)

    def _select_actions(self, observations: Any) -> Array:
        if self._normaliser:
            observations = self._normaliser.normalize_obs(observations)
        return self.model.predict(observations, deterministic=True)[0]
