"""A callback that reports the agent's values to the curriculum, and logs its statistics."""

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.adapters.sb3.vec_env import AtlasVecEnv
from gym_atlas.wrappers.adapters.unreported_steps import discard_unreported_steps
from gym_atlas.wrappers.base import find_curriculum_wrapper
from gym_atlas.wrappers.drivers.episode_tracker import MAX_UNREPORTED_STEPS


class CurriculumCallback(BaseCallback):
    """Logs the curriculum's `stats()`, and reports the agent's values if its score needs them.

    Values are reported with the rewards that the agent received, after every wrapper. `learn`
    raises ValueError if the environment has no curriculum wrapper, or if the score needs values
    and the algorithm is neither on-policy nor DQN.

    Args:
        log_every: The minimum number of steps between log records, which are written at the end of
            a rollout.
    """

    def __init__(self, log_every: int = 2048) -> None:
        super().__init__()
        self.log_every = validation.validate_integer("log_every", log_every, 1, 2**62)

    def _on_training_start(self) -> None:
        if not self.training_env.has_attr("report_values"):
            raise ValueError("CurriculumCallback needs an environment in a curriculum wrapper")
        self._needs_values = "values" in self.training_env.get_attr("curriculum", 0)[0].needs
        self._values: list[Array] = []
        self._rewards: list[Array] = []
        self._next_log_step = 0
        # An interrupted `learn` leaves steps without values. Ctrl-C also ends any subprocesses.
        base_env = self.training_env.unwrapped
        if isinstance(base_env, AtlasVecEnv | DummyVecEnv):
            for env in [base_env.vector] if isinstance(base_env, AtlasVecEnv) else base_env.envs:
                discard_unreported_steps(find_curriculum_wrapper(env))

    def _on_step(self) -> bool:
        if self._needs_values:
            self._values.append(self._get_last_values())
            # A copy, since on-policy algorithms then add a truncation's bootstrap in place.
            self._rewards.append(self.locals["rewards"].copy())
            if len(self._values) >= MAX_UNREPORTED_STEPS // 2:
                self._report_values()
        return True

    def _on_rollout_end(self) -> None:
        self._report_values()
        if self.num_timesteps >= self._next_log_step:
            self._next_log_step = self.num_timesteps + self.log_every
            for name, value in self.training_env.env_method("stats", indices=0)[0].items():
                exclude = "stdout" if name.startswith("edits/") else None
                self.logger.record(f"curriculum/{name}", value, exclude)

    def _on_training_end(self) -> None:
        self._report_values()  # a callback may have stopped the rollout

    def _get_last_values(self) -> Array:
        """Return the values of the observations just acted on."""
        model = self.model
        if isinstance(model, DQN):
            with torch.no_grad():
                observations, _ = model.policy.obs_to_tensor(model._last_obs)  # type: ignore[arg-type]
                values = model.q_net(observations).amax(1)
        elif (values := self.locals.get("values")) is None:
            raise ValueError(
                f"{type(model).__name__} has no values to report: use DQN, an on-policy "
                "algorithm, or a score that needs none"
            )
        return np.array(values.cpu().numpy().ravel())

    def _report_values(self) -> None:
        if not self._values:
            return
        env, values, rewards = self.training_env, np.array(self._values), np.array(self._rewards)
        self._values, self._rewards = [], []
        if isinstance(env.unwrapped, AtlasVecEnv):
            env.env_method("report_values", values, rewards)
        else:
            for index in range(env.num_envs):
                env.env_method("report_values", values[:, index], rewards[:, index], indices=index)
