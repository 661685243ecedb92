"""The PettingZoo environments. See `docs/teams.md`."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from pettingzoo import ParallelEnv  # type: ignore[import-untyped]
from pettingzoo.utils.conversions import parallel_to_aec_wrapper  # type: ignore[import-untyped]

from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.envs.team.env import TeamEnv
from gym_atlas.levels.level import Level
from gym_atlas.problems.problem import Problem
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array


class AtlasParallelEnv(ParallelEnv):  # type: ignore[misc]
    """Agents that share a level, a reward machine and a reward. See `gym_atlas.parallel_env`.

    Attributes:
        team: The underlying `TeamEnv`, which has the Gymnasium API.
        state_parts: The Dict space of which `state_space` is the flattened form.
    """

    metadata = TeamEnv.metadata | {"name": "atlas_team_v0", "is_parallelizable": True}

    def __init__(self, num_agents: int = 2, **keywords: Any) -> None:
        self.team = team = TeamEnv(num_agents, **keywords)
        self.possible_agents = list(team.names)
        self.agents: list[str] = []
        self.observation_spaces: dict[str, gym.Space[Any]] = dict(team.observation_space)
        self.action_spaces: dict[str, gym.Space[Any]] = dict(team.action_space)
        self.state_parts, self.state_space = team.state_parts, team.state_space
        self.render_mode = team.render_mode

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: The random seed.
            options: `"problem"` is a `Problem` for this episode only.

        Returns:
            The observations and the infos, each keyed by agent name.

        Raises:
            ValueError: If the seed or an option is invalid, or the problem has too few free cells.
        """
        if isinstance(options, Mapping):  # PettingZoo's API test passes {"options": 1}
            options = {name: value for name, value in options.items() if name != "options"}
        observations, info = self.team.reset(seed=seed, options=options)
        self.agents = list(self.team.names)
        return observations, {agent: info.copy() for agent in self.agents}

    def step(self, actions: Any) -> tuple[dict[str, Any], ...]:
        """Apply one action per agent. All agents get the same reward and end on the same step.

        Args:
            actions: An action for every agent, keyed by agent name.

        Returns:
            The observations, rewards, terminations, truncations and infos, keyed by agent name.

        Raises:
            ValueError: If an action is missing or invalid, or an agent name is unknown.
            ResetNeeded: If no episode is in progress.
        """
        agents = self.agents
        if not agents:
            raise gym.error.ResetNeeded("no episode is in progress: call reset() first")
        observations, reward, terminated, truncated, info = self.team.step(actions)
        if terminated or truncated:
            self.agents = []
        return (
            observations,
            dict.fromkeys(agents, reward),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, truncated),
            {agent: info.copy() for agent in agents},
        )

    def state(self) -> Array:
        """Return the agents, grid and reward machine as a float32 vector, for a central critic."""
        return self.team.state()

    @property
    def problem(self) -> Problem:
        """The current episode's problem, as it was at reset."""
        return self.team.problem

    def levels(self) -> dict[str, Level]:
        """Return the current level per agent name, with that agent's pose and carried object."""
        return self.team.levels()

    def labels(self) -> frozenset[str]:
        """Return the names of the propositions that are true for some agent."""
        return self.team.labels()

    def render(self) -> Any:
        return self.team.render()

    def close(self) -> None:
        self.team.close()


class AtlasAECEnv(parallel_to_aec_wrapper):  # type: ignore[misc]
    """Buffers one action per turn, and steps the environment once every agent has acted."""

    def step(self, action: Any) -> None:
        # Validate now: a buffered invalid action could not be withdrawn on the last agent's turn.
        if self.env.agents:
            validation.validate_action(action, NUM_ACTIONS, self.agent_selection)
        super().step(action)
