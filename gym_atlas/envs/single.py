"""The single Gymnasium environment."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from gym_atlas.engine.engine import Engine
from gym_atlas.engine.outcomes import measure_outcomes
from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.engine.sources import ProblemSource
from gym_atlas.engine.state import NO_STEP_LIMIT, StepOutputs
from gym_atlas.engine.step_limit import StepLimitedSource
from gym_atlas.envs.base import ResetCheckMixin
from gym_atlas.envs.call_stack import find_time_limit
from gym_atlas.envs.config import RENDER_MODES, ConfigSpec, EnvConfig, attach_settings
from gym_atlas.envs.display import FRAMES_PER_SECOND, GridRenderer
from gym_atlas.envs.features import FeatureScratch, compute_features, count_features
from gym_atlas.envs.spaces import make_observation_space
from gym_atlas.envs.specs import find_registered_keywords
from gym_atlas.levels.level import Level
from gym_atlas.planner.source import check_any_may_be_solvable
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.problems.problem import Problem
from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.utils import validation


class AtlasEnv(ResetCheckMixin, gym.Env[Any, Any]):
    """A grid world in which every episode pairs a level with a reward-machine task.

    >>> env = gym.make("Atlas-MultiRoom-v0")
    >>> observation, info = env.reset(seed=0)
    >>> observation["image"].shape, observation["rm_edges"].shape
    ((5, 5, 3), (12, 2))

    Args:
        **keywords: The fields of `EnvConfig`.

    Attributes:
        step_limit: The step limit that the planner uses: the smallest of the `TimeLimit` wrappers
            through which `reset` was called. It is read at the first reset.
        tracks_step_limit: Whether every reset reads it again. Users of the planner set this.

    Raises:
        ValueError: If a keyword is unknown or invalid, or has no effect.
    """

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": FRAMES_PER_SECOND}  # noqa: RUF012
    spec: Any = ConfigSpec()

    def __init__(self, **keywords: Any) -> None:
        self.config = EnvConfig.from_keywords(keywords, find_registered_keywords())
        self.tracks_step_limit = validation.validate_bool(
            "solvable_only", self.config.solvable_only
        )
        self.engine = self._make_engine()
        self.step_limit, self._source = self.engine.rules.max_steps, self.engine.source
        self.observation_space = make_observation_space(self.config)
        self.action_space = gym.spaces.Discrete(NUM_ACTIONS)
        self.render_mode = self.config.render_mode

        limits, view_size = self.engine.limits, self.engine.rules.view_size
        self._out = StepOutputs.create_empty(1, limits, view_size)
        self._scratch = FeatureScratch.create_empty(view_size, limits.max_states)
        self._uses_features = self.config.observation == "features"
        self._renderer = GridRenderer(self.render_mode)
        self._outcome = (0.0, 0.0, 0.0)
        self._bind_output_views()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: The random seed.
            options: `"problem"` is a `Problem` for this episode only.

        Returns:
            The observation and the info dict.

        Raises:
            ValueError: If the seed or an option is invalid, or the problem exceeds the size limits.
        """
        batch = self._parse_problem_option(options)
        if seed is not None:
            seed = validation.validate_seed(seed)
        super().reset(seed=seed)

        self.get_outcome()  # cached now: with same-step autoreset it is read after this reset
        engine = self.engine
        if self.tracks_step_limit or not self._has_reset:
            self._update_step_limit()
        if seed is not None or not self._has_reset:
            stream_seed = int(self.np_random.integers(2**63)) if seed is None else seed
            engine.seed(engine.env_indices, [stream_seed])
        if batch is None:
            engine.reset_from_source(engine.env_indices, self._out)
        else:
            engine.reset_to_problems(engine.env_indices, batch, self._out)
        self._has_reset = True
        if self.render_mode == "human":
            self.render()
        return self._get_observation(), {"is_success": False}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply an action. Truncation is left to the `TimeLimit` wrapper that `gym.make` adds.

        Args:
            action: An integer from 0 to 5.

        Returns:
            The observation, reward, terminated flag, truncated flag (always False) and info dict.
            `info["is_success"]` is True if the reward machine is in its accepting state.

        Raises:
            ValueError: If `action` is invalid.
            ResetNeeded: If `reset` has not been called.
        """
        action_index = validation.validate_action(action, NUM_ACTIONS)
        if not self._has_reset:
            self._check_reset()

        engine = self.engine
        reward, terminated, direction, state = engine.step_single_env(
            engine.env_states, action_index, engine.rules, self._flat_image
        )
        if self.render_mode == "human":
            self.render()
        info = {"is_success": state == ACCEPT}
        return self._build_observation(direction, state), reward, terminated, False, info

    @property
    def problem(self) -> Problem:
        """The current episode's problem, as it was at reset."""
        self._check_reset()
        return self.engine.problems.problem(0)

    @property
    def level(self) -> Level:
        """The level in its current state."""
        self._check_reset()
        return self.engine.snapshot_problems(self.engine.env_indices).problem(0).level

    def labels(self) -> frozenset[str]:
        """Return the names of the propositions that are currently true."""
        self._check_reset()
        return self.engine.get_labels(self.engine.env_indices)[0]

    def get_outcome(self) -> tuple[float, float, float]:
        """Return the unshaped return, success and progress of the last episode to take a step."""
        if self.engine.env_states.status["steps"].item():
            self._outcome = tuple(
                measure_outcomes(self.engine, self.engine.env_indices)[:3, 0].tolist()
            )
        return self._outcome

    def render(self) -> Any:
        """Return an RGB frame or a string, depending on `render_mode`. Human mode returns None."""
        self._check_reset()
        frames = self._renderer.render(self.engine)
        return frames[0] if frames else None

    def close(self) -> None:
        self._renderer.close()

    def _make_engine(self) -> Engine:
        config = self.config
        if not config.solvable_only:
            return config.make_engine(1)
        # Both are validated here, before the first reset.
        engine_config, _ = config.make_engine_config(NO_STEP_LIMIT), config.sampler_config
        if config.fixed_problems is not None:
            check_any_may_be_solvable(
                config.fixed_problems.resize_to(config.limits), config.limits, engine_config
            )
        source = StepLimitedSource(partial(_create_source, config), NO_STEP_LIMIT)
        return Engine(1, config.limits, engine_config, attach_settings(source, config))

    def _update_step_limit(self) -> None:
        # A reset of `env.unwrapped` bypasses the wrappers, which still truncate its episode.
        limit = find_time_limit(self) or self.step_limit
        self.step_limit = min(limit, self.engine.rules.max_steps)
        if isinstance(self._source, StepLimitedSource):
            self._source.max_steps = self.step_limit

    def _parse_problem_option(self, options: Any) -> ProblemBatch | None:
        problem = validation.validate_options(options, ["problem"]).get("problem")
        return None if problem is None else self.config.fit_problems(ProblemBatch.pack([problem]))

    def _get_observation(self) -> Any:
        return self._build_observation(self._out.direction.item(), self._out.rm_state.item())

    def _build_observation(self, direction: int, state: int) -> Any:
        if self._uses_features:
            return self._compute_features(direction, state)
        return {
            "direction": direction,
            "image": self._image.copy(),
            "rm_edges": self._edges.copy(),
            "rm_literals": self._literals.copy(),
            "rm_rewards": self._rewards.copy(),
            "rm_state": state,
        }

    def _compute_features(self, direction: int, state: int) -> Any:
        self._out.direction[0], self._out.rm_state[0] = direction, state
        features = np.empty((1, count_features(len(self._image))), np.float32)
        return compute_features(self._out, self._scratch, features)[0]

    def _bind_output_views(self) -> None:
        """Cache views of the single output row, since creating a view costs as much as a copy."""
        out = self._out
        self._image, self._flat_image = out.image[0], out.image.reshape(-1)
        self._edges, self._literals = out.rm_edges[0], out.rm_literals[0]
        self._rewards = out.rm_rewards[0]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind_output_views()  # a copied view is no longer a view


def _create_source(config: EnvConfig, max_steps: int) -> ProblemSource:
    return config.make_source(config.make_engine_config(max_steps))
