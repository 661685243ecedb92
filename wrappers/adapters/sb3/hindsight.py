"""A DQN replay buffer that adds relabeled and counterfactual transitions."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.replay.transitions import Transitions

_MIN_EPISODES_PER_REQUEST = 64  # replaying many episodes costs about as much as replaying one
_TRANSFORMING_WRAPPERS = (
    gym.ActionWrapper,
    gym.ObservationWrapper,
    gym.RewardWrapper,
    gym.wrappers.NormalizeReward,
    gym.vector.VectorActionWrapper,
    gym.vector.VectorObservationWrapper,
    gym.vector.VectorRewardWrapper,
    gym.wrappers.vector.NormalizeReward,
)


class HindsightReplayBuffer(HerReplayBuffer):
    """A replay buffer that also stores the transitions that a `HindsightRelabel` wrapper derives.

    All transitions share one ring buffer, and are sampled uniformly. The class inherits from
    `HerReplayBuffer` only to receive `env`, which Stable-Baselines3 passes to no other class. The
    algorithm supplies every argument except the two below, which go in `replay_buffer_kwargs`.

    Args:
        relabeled: The number of relabeled episodes to add per failed episode.
        counterfactual: The number of episodes, per finished episode, to replay from the reward
            machine's other states.

    Raises:
        ValueError: If either number is negative, or `optimize_memory_usage` is set. The first
            `add` raises if `env` has no `HindsightRelabel` wrapper, or has a wrapper that changes
            observations, actions or rewards.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        env: VecEnv,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        relabeled: float = 1.0,
        counterfactual: float = 0.0,
    ) -> None:
        if optimize_memory_usage:
            raise ValueError(
                "optimize_memory_usage must be False: it needs consecutive transitions, and this "
                "buffer interleaves them"
            )
        self.relabeled = validation.validate_number("relabeled", relabeled, 0)
        self.counterfactual = validation.validate_number("counterfactual", counterfactual, 0)
        is_dict = isinstance(observation_space, spaces.Dict)
        # `save_replay_buffer` pickles these names. `_stock` is the standard buffer class, and
        # `_owed` counts the episodes of each kind that have yet to be requested.
        self._stock: Any = DictReplayBuffer if is_dict else ReplayBuffer
        self._stock.__init__(self, buffer_size, observation_space, action_space, device, n_envs=1)
        self.env, self._owed = env, {"relabeled": 0.0, "counterfactual": 0.0}

    def add(
        self, obs: Any, next_obs: Any, action: Array, reward: Array, done: Array, infos: list[Any]
    ) -> None:
        if not self.size():  # raise on the first step if the environment is unsupported
            self._request_transitions("relabeled", 1)
            self._validate_wrappers()
        is_truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos])
        self._write_transitions(obs, action, reward, next_obs, np.logical_and(done, ~is_truncated))

        for env_index in np.flatnonzero(done):
            self._owed["relabeled"] += self.relabeled * (not infos[env_index]["is_success"])
            self._owed["counterfactual"] += self.counterfactual
        for kind, pending_count in self._owed.items():
            if pending_count >= _MIN_EPISODES_PER_REQUEST:
                self._owed[kind] = pending_count % 1
                self._write_transitions(*self._request_transitions(kind, int(pending_count))[:5])

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        return self._stock._get_samples(self, np.random.randint(self.size(), size=batch_size), env)

    def truncate_last_trajectory(self) -> None:
        """Do nothing, since transitions are stored independently of their episodes."""

    def _validate_wrappers(self) -> None:
        assert self.env is not None
        for wrapper_class in _TRANSFORMING_WRAPPERS:
            if any(self.env.env_is_wrapped(wrapper_class)):  # type: ignore[arg-type]
                raise ValueError(
                    "hindsight transitions come from the unwrapped environment, and a "
                    f"{wrapper_class.__name__} changes them: remove it, and normalize with "
                    "VecNormalize(env)"
                )

    def _request_transitions(self, kind: str, episode_count: int) -> Transitions:
        env = self.env
        if env is None or not env.has_attr(kind):
            raise ValueError("HindsightReplayBuffer needs an environment in HindsightRelabel")
        # The agent seeds NumPy's global generator. Sub-environments may have separate curricula.
        env_index, seed = np.random.randint([env.num_envs, 2**31 - 1]).tolist()
        transitions: Transitions = env.env_method(kind, episode_count, seed, indices=env_index)[0]
        if _get_row_shapes(transitions.observations, 1) != _get_row_shapes(self.observations, 2):
            raise ValueError(
                "hindsight observations come from the unwrapped environment, and a wrapper "
                f"changes their shapes from {_get_row_shapes(transitions.observations, 1)} to "
                f"{_get_row_shapes(self.observations, 2)}"
            )
        return transitions

    def _write_transitions(
        self,
        observations: Any,
        actions: Array,
        rewards: Array,
        next_observations: Any,
        terminated: Array,
    ) -> None:
        count = min(len(actions), self.buffer_size)
        indices = (self.pos + np.arange(count)) % self.buffer_size
        columns = observations, actions, rewards, next_observations, terminated
        stores = self.observations, self.actions, self.rewards, self.next_observations, self.dones
        for store, column in zip(
            map(_to_array_dict, stores), map(_to_array_dict, columns), strict=True
        ):
            for key, array in store.items():
                array[indices] = column[key][:count].reshape(count, *array.shape[1:])
        self.full |= self.pos + count >= self.buffer_size
        self.pos = (self.pos + count) % self.buffer_size


def _to_array_dict(arrays: Any) -> dict[str, Array]:
    return arrays if isinstance(arrays, dict) else {"": arrays}


def _get_row_shapes(arrays: Any, batch_ndim: int) -> dict[str, tuple[int, ...]]:
    return {key: array.shape[batch_ndim:] or (1,) for key, array in _to_array_dict(arrays).items()}
