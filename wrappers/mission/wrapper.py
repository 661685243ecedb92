"""`Mission`, which adds an English task description to observations, as MiniGrid does."""

import re
import string
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper

from gym_atlas.tasks import description
from gym_atlas.tasks.edges import Edge
from gym_atlas.tasks.packed import NO_EDGE
from gym_atlas.tasks.propositions import PATTERNS, decode_literal
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.inspection import require_cpu_env
from gym_atlas.wrappers.mission.shared_text import SharedText

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_OBJECT_WORDS = sorted({word for pattern in PATTERNS for word in pattern if word})
_PLAIN_CHARACTERS = string.ascii_lowercase + " ,"
_TO_PLAIN = str.maketrans(
    dict.fromkeys(":;", ",")
    | dict.fromkeys("().", "")
    | {str(digit): f" {word}" for digit, word in enumerate(_DIGITS)}
)

_WORDS = (",", *description.WORDS, *_OBJECT_WORDS, *_DIGITS, *description.GOAL_WORDS)

VOCABULARY = {word: index for index, word in enumerate(_WORDS)}
"""The words of plain missions: a `word_dict` for MiniGrid's `DictObservationSpaceWrapper`."""


class Mission(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Add `task.describe()` to the Dict observation as `mission`.

    For a vector environment, the constructor returns a `VectorMission`.

    >>> env = Mission(gym.make("Atlas-MultiRoom-v0"))
    >>> observation, info = env.reset(seed=0)
    >>> observation["mission"] == env.unwrapped.problem.task.describe()
    True

    Args:
        env: A single or a vector environment.
        plain: Use only lower-case letters, spaces and commas, as MiniGrid's wrappers require.

    Raises:
        ValueError: If the observation is not a Dict with `rm_edges` and `rm_literals`, or `env`
            runs on a GPU.
    """

    def __new__(cls, env: Any = None, *, plain: bool = False) -> Any:
        if isinstance(env, VectorEnv):
            return VectorMission(env, plain=plain)
        return super().__new__(cls)

    def __init__(self, env: Any, *, plain: bool = False) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, plain=plain)
        gym.Wrapper.__init__(self, env)
        self.plain = validation.validate_bool("plain", plain)
        text_space = _create_text_space(env.observation_space, self.plain)
        self.observation_space = _add_mission_space(env.observation_space, text_space)
        self._reward_machine, self._mission = b"", ""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._add_mission(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._add_mission(observation), reward, terminated, truncated, info

    def _add_mission(self, observation: dict[str, Any]) -> dict[str, Any]:
        # Comparing reward machines also detects a reset by an inner wrapper during a step.
        edges, literals = observation["rm_edges"], observation["rm_literals"]
        reward_machine = edges.tobytes() + literals.tobytes()
        if reward_machine != self._reward_machine:
            self._reward_machine, self._mission = (
                reward_machine,
                _format_mission(edges, literals, self.plain),
            )
        return observation | {"mission": self._mission}


class VectorMission(VectorWrapper):
    """`Mission` for a vector environment. `mission` is a tuple of `num_envs` strings."""

    def __init__(self, env: Any, *, plain: bool = False) -> None:
        super().__init__(env)
        require_cpu_env(env)
        self.plain = validation.validate_bool("plain", plain)
        text_space = _create_text_space(env.single_observation_space, self.plain)
        self.single_observation_space = _add_mission_space(env.single_observation_space, text_space)
        text_spaces = spaces.Tuple([text_space] * self.num_envs)
        self.observation_space = _add_mission_space(env.observation_space, text_spaces)
        self._reward_machines: Array | None = None
        self._missions = ("",) * self.num_envs

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._add_missions(observations), infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        if "final_obs" in infos:  # first, while the missions are those of the episodes that ended
            final_observations = infos["final_obs"].copy()
            for env_index in np.flatnonzero(infos["_final_obs"]):
                final_observations[env_index] = final_observations[env_index] | {
                    "mission": self._missions[env_index]
                }
            infos = infos | {"final_obs": final_observations}
        return self._add_missions(observations), rewards, terminated, truncated, infos

    def _add_missions(self, observations: dict[str, Any]) -> dict[str, Any]:
        # Comparing reward machines detects new episodes in every autoreset mode.
        edges, literals = observations["rm_edges"], observations["rm_literals"]
        reward_machines = np.hstack(
            [array.reshape(self.num_envs, -1) for array in (edges, literals)]
        )
        changed_indices = np.flatnonzero((reward_machines != self._reward_machines).any(axis=1))
        if len(changed_indices):
            missions = list(self._missions)
            for env_index in changed_indices:
                missions[env_index] = _format_mission(
                    edges[env_index], literals[env_index], self.plain
                )
            self._reward_machines, self._missions = reward_machines, tuple(missions)
        return observations | {"mission": self._missions}


def _format_mission(edges: Array, literals: Array, plain: bool) -> str:
    sentence = description.describe_task(
        [
            Edge(source, target, tuple(decode_literal(code) for code in literal_codes if code))
            for (source, target), literal_codes in zip(
                edges.tolist(), literals.tolist(), strict=True
            )
            if source != NO_EDGE
        ]
    )
    return re.sub(" +", " ", sentence.lower().translate(_TO_PLAIN)) if plain else sentence


def _create_text_space(space: spaces.Space[Any], plain: bool) -> spaces.Text:
    if not isinstance(space, spaces.Dict) or not {"rm_edges", "rm_literals"} <= set(space):
        raise ValueError(
            "Mission needs the Dict observation (observation='dict') with its rm_edges and "
            f"rm_literals, got {space}"
        )
    max_edges, max_literals = space["rm_literals"].shape or ()
    characters = _PLAIN_CHARACTERS if plain else description.CHARACTERS
    return SharedText(
        description.get_max_description_length(max_edges, max_literals), charset=characters
    )


def _add_mission_space(space: spaces.Dict, mission: spaces.Space[Any]) -> spaces.Dict:
    return spaces.Dict({**space.spaces, "mission": mission})
