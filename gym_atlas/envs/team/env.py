"""A team of agents as one Gymnasium environment. `parallel.py` adapts it to PettingZoo's API."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.engine.sources import PoolSource, ProblemSource
from gym_atlas.engine.state import EngineConfig, StepOutputs
from gym_atlas.engine.step_limit import StepLimitedSource
from gym_atlas.engine.team_engine import TeamEngine, TeamFilteredSource, check_free_cells
from gym_atlas.envs import arguments
from gym_atlas.envs.config import EnvConfig, attach_settings, check_keywords_are_used
from gym_atlas.envs.features import count_features
from gym_atlas.envs.single import AtlasEnv
from gym_atlas.envs.team.features import write_team_features
from gym_atlas.envs.team.spaces import make_agent_space, make_state_space
from gym_atlas.envs.team.state import write_state
from gym_atlas.levels.defaults import DEFAULT_MAX_STEPS
from gym_atlas.levels.level import Level
from gym_atlas.levels.rooms import ROOM_SIZE
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array, bind_kernel


class TeamEnv(AtlasEnv):
    """Agents that share a level, a reward machine and a reward.

    Observations and actions are dicts keyed by agent name.

    >>> env = TeamEnv(2)
    >>> observations, info = env.reset(seed=0)
    >>> env.step({"agent_0": 2, "agent_1": 0})[1:]
    (0.0, False, False, {'is_success': False})

    Args:
        num_agents: The number of agents, which are named `agent_0`, `agent_1` and so on.
        max_episode_steps: The step count at which episodes are truncated; None for no limit.
        **keywords: The fields of `EnvConfig`.
    """

    engine: TeamEngine
    observation_space: spaces.Dict
    action_space: spaces.Dict

    def __init__(
        self,
        num_agents: int = 2,
        *,
        max_episode_steps: int | None = DEFAULT_MAX_STEPS,
        **keywords: Any,
    ) -> None:
        self.num_agents = size = validation.validate_integer("num_agents", num_agents, 1)
        self.max_episode_steps = arguments.parse_max_steps(max_episode_steps)
        super().__init__(**keywords)
        check_keywords_are_used(keywords, registered=())
        self.names = tuple(f"agent_{index}" for index in range(size))
        self.observation_space = self._make_per_agent_spaces(
            lambda: make_agent_space(self.config, size)
        )
        self.action_space = self._make_per_agent_spaces(lambda: spaces.Discrete(NUM_ACTIONS))
        self.state_parts = make_state_space(self.config, size)
        self.state_space: Any = spaces.flatten_space(self.state_parts)

        self._out = StepOutputs.create_empty(size, self.engine.limits, self.engine.rules.view_size)
        self._actions = np.zeros(size, np.int64)
        self._features_shape = (size, *(self.observation_space[self.names[0]].shape or ()))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply one action per agent, given as a dict keyed by agent name."""
        self._actions[:] = arguments.parse_team_actions(action, self.names)
        self._check_reset()
        engine = self.engine
        reward, terminated, truncated, is_success = engine.step_team(
            engine.env_states, engine.team, self._actions, engine.rules, self._out
        )
        if self.render_mode == "human":
            self.render()
        return self._get_observation(), reward, terminated, truncated, {"is_success": is_success}

    def state(self) -> Array:
        """Return the global state as a float32 vector: the flattened form of `state_parts`."""
        self._check_reset()
        engine, state = self.engine, np.empty(self.state_space.shape, np.float32)
        self._write_state(engine.env_states, engine.team.agents, engine.rules, state)
        return state

    def levels(self) -> dict[str, Level]:
        """Return the current level per agent name, with that agent's pose and carried object."""
        self._check_reset()
        return dict(zip(self.names, self.engine.get_levels(), strict=True))

    def set_poses(self, poses: Array) -> None:
        """Restore saved agent poses, which `engine.check_poses` must already have validated."""
        self.engine.set_poses(poses)
        self.engine.write_outputs(self._out)

    def render(self) -> Any:
        self._check_reset()
        frames = self._renderer.render(self.engine, self.engine.get_levels()[1:])
        return frames[0] if frames else None

    def _make_engine(self) -> TeamEngine:
        config, engine_config = self.config, self.config.make_engine_config(self.max_episode_steps)
        create_source = partial(_create_team_source, config, self.num_agents)
        limited_source = StepLimitedSource(create_source, self.max_episode_steps)
        source = limited_source.get_source()  # raises now if the team does not fit
        source = attach_settings(limited_source if config.solvable_only else source, config)
        return TeamEngine(self.num_agents, config.limits, engine_config, source)

    def _parse_problem_option(self, options: Any) -> ProblemBatch | None:
        batch = super()._parse_problem_option(options)
        if batch is not None:
            check_free_cells(batch, self.num_agents)  # raise before seeding changes any state
        return batch

    def _make_per_agent_spaces(self, make_space: Callable[[], spaces.Space[Any]]) -> spaces.Dict:
        """Create a separate space per agent, so that each can be seeded independently."""
        return spaces.Dict([(name, make_space()) for name in self.names])

    def _get_observation(self) -> Mapping[str, Any]:
        out, teammate_views = self._out, self.engine.team.teammate_views
        if self._uses_features:
            features = np.empty(self._features_shape, np.float32)
            single_agent_size = count_features(self.engine.rules.view_size)
            self._write_features(out, teammate_views, single_agent_size, self._scratch, features)
            return {name: features[agent] for agent, name in enumerate(self.names)}

        images, edges, literals = out.image.copy(), out.rm_edges.copy(), out.rm_literals.copy()
        rewards, state = out.rm_rewards.copy(), out.rm_state.item(0)
        observations = {
            name: {
                "direction": out.direction.item(agent),
                "image": images[agent],
                "rm_edges": edges[agent],
                "rm_literals": literals[agent],
                "rm_rewards": rewards[agent],
                "rm_state": state,
            }
            for agent, name in enumerate(self.names)
        }
        if self.num_agents > 1:
            teammate_views = teammate_views.copy()
            for agent, observation in enumerate(observations.values()):
                observation["teammates"] = teammate_views[agent]
        return observations

    @cached_property
    def _write_features(self) -> Callable[..., None]:
        teammate_views, features = self.engine.team.teammate_views, np.empty((0, 0), np.float32)
        return bind_kernel(
            write_team_features, self._out, teammate_views, 0, self._scratch, features
        )

    @cached_property
    def _write_state(self) -> Callable[..., None]:
        engine, state = self.engine, np.empty(0, np.float32)
        return bind_kernel(write_state, engine.env_states, engine.team.agents, engine.rules, state)

    def __getstate__(self) -> dict[str, Any]:
        cached_kernels = "_write_features", "_write_state"
        return {name: value for name, value in vars(self).items() if name not in cached_kernels}


def _create_team_source(config: EnvConfig, num_agents: int, max_steps: int) -> ProblemSource:
    engine_config = config.make_engine_config(max_steps)
    return make_team_source(config.make_source(engine_config), config, engine_config, num_agents)


def make_team_source(
    source: ProblemSource, config: EnvConfig, engine_config: EngineConfig, num_agents: int
) -> ProblemSource:
    """Adapt `source` to a team. Raise ValueError if its levels cannot hold `num_agents`."""
    if isinstance(source, PoolSource):
        check_free_cells(source.problems, num_agents)
        return source
    rooms = min(config.get_room_counts())
    if num_agents > (max_agents := rooms * ROOM_SIZE**2 - 1):
        raise ValueError(
            f"a sampled level with {rooms=} has free cells for at most {max_agents} agents, "
            f"got {num_agents=}: choose fewer agents or more rooms"
        )
    return (
        source
        if num_agents == 1
        else TeamFilteredSource(source, num_agents, config.limits, engine_config)
    )
