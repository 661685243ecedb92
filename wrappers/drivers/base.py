"""The abstract base class of the drivers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gym_atlas.engine.engine import Engine
from gym_atlas.engine.state import StepOutputs
from gym_atlas.envs.single import AtlasEnv
from gym_atlas.envs.vector import AtlasVectorEnv
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.drivers.episode_tracker import EpisodeTracker
from gym_atlas.wrappers.drivers.reset_support import check_problem_support, ensure_context_support
from gym_atlas.wrappers.drivers.step_limits import StepLimitTracker
from gym_atlas.wrappers.drivers.success import SuccessFunction, SuccessRule
from gym_atlas.wrappers.inspection import get_atlas_config, get_step_limit, get_wrapper_names
from gym_atlas.wrappers.spaces import AtlasSpace, ContextSpace, SamplerSpace

_PROBLEM_OPTION_KEYS = ("problem", "problems")
_CONTEXT_OPTION_KEYS = ("context", "contexts")


class Driver(ABC):
    """Resets and steps an environment on behalf of a curriculum.

    Attributes:
        is_training: If False, calls go directly to the environment.
        tracker: Matches steps and outcomes to the curriculum's problems.
        step_limits: Tracks the step limit of an ATLAS environment; None for any other.
    """

    def __init__(self, env: Any, curriculum: Curriculum) -> None:
        self.env, self.is_training = env, True
        self.size: int = getattr(env, "num_envs", 1)
        self.env_indices = np.arange(self.size)
        self.action_space = getattr(env, "single_action_space", env.action_space)
        self.config, base_env = get_atlas_config(env), env.unwrapped
        self.step_limits = (
            None if self.config is None else StepLimitTracker(curriculum, get_step_limit(env))
        )
        self.tracker = EpisodeTracker(curriculum, self.size, self.action_space, self.step_limits)
        self.success_rule = SuccessRule(env)
        self._env_source: Any = None
        self._filled_rows: Array | None = None  # of the engine, in the call in progress
        self.engine = base_env.engine if isinstance(base_env, AtlasEnv | AtlasVectorEnv) else None

        space = curriculum.space
        limits = getattr(self.config, "limits", None)
        if isinstance(space, AtlasSpace | SamplerSpace) and space.limits != limits:
            space_description = (
                "an AtlasSpace" if isinstance(space, AtlasSpace) else "a SamplerSpace"
            )
            raise ValueError(f"{space_description} needs an ATLAS environment with {space.limits}")
        for name in get_wrapper_names(env):
            # Match by name: RepeatAction is not an ActionWrapper, and workers return only names.
            changes_actions = "Action" in name and "actions" in curriculum.needs
            if changes_actions or name in ("Autoreset", "DictInfoToList"):
                raise ValueError(f"put {name} outside the curriculum wrapper")
        check_problem_support(env, space)
        self._explicit_option_keys: tuple[str, ...] = _PROBLEM_OPTION_KEYS
        if isinstance(space, ContextSpace) and not isinstance(space, SamplerSpace):
            self.env = ensure_context_support(env, space)
            self._explicit_option_keys += _CONTEXT_OPTION_KEYS

    @abstractmethod
    def reset(self, seed: Any, options: Any) -> tuple[Any, dict[str, Any]]: ...

    @abstractmethod
    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]: ...

    @abstractmethod
    def end_episodes(self, env_indices: Array) -> None:
        """Record the current episodes of these sub-environments as truncated."""

    def reload_tracker_state(self) -> None:  # noqa: B027
        """Refresh cached state after `tracker` was changed externally."""

    def set_success_function(self, function: SuccessFunction | None) -> None:
        """Set the user's `success=` function. Raise ValueError for an ATLAS environment."""
        if function is not None and self.config is not None:
            raise ValueError(
                "success= is for environments without a task: an ATLAS episode succeeds when its "
                "reward machine accepts"
            )
        self.success_rule.set_function(function)

    def set_training(self, is_training: bool) -> None:
        """Enable or disable the curriculum, from each sub-environment's next reset."""
        if is_training == self.is_training:
            return
        self.synchronize_tracker()
        self.is_training = is_training
        if is_training:
            self.reload_tracker_state()
        else:
            self.tracker.discard_episodes(self.env_indices)
            self.tracker.train[:] = False

    def recover_from_interrupt(self) -> None:
        """Restore a consistent state after an interrupt, and discard the unscored episodes."""
        self.restore_source()
        if self.engine is not None and self._filled_rows is not None:  # perhaps half written
            limits, view_size = self.engine.limits, self.engine.rules.view_size
            self.engine.reset_from_source(
                self._filled_rows, StepOutputs.create_empty(self.size, limits, view_size)
            )
            self._filled_rows = None
        self.tracker.discard_episodes(self.env_indices)
        self.tracker.start_new_run()
        self.reload_tracker_state()

    def replace_source(self, engine: Any, source: Any) -> None:
        """Replace the engine's problem source with `source`, until `restore_source`."""
        self._env_source = engine.source
        engine.source = source

    def restore_source(self) -> None:
        """Undo `replace_source`."""
        if self.engine is not None and self._env_source is not None:
            self.engine.source = self._env_source
            self._env_source = None

    # The GPU driver overrides the next six: its tracker lags, and its engine is on the device.

    def synchronize_tracker(self) -> None:  # noqa: B027
        """Update `tracker` with all steps taken so far."""

    def exchange(self) -> None:  # noqa: B027
        """Synchronize `tracker`, then prefetch problems for the next steps."""

    def report_values(self, values: Any, rewards: Any = None) -> None:
        """Pass the critic's values, and optionally the learner's rewards, to `tracker`."""
        self.tracker.report_values(values, rewards)

    def to_env_device(self, array: Array) -> Any:
        """Return `array` on the environment's device."""
        return array

    def get_host_engine(self) -> Engine:
        """Return `engine`, or a copy of it on the CPU."""
        assert self.engine is not None
        return self.engine

    def resume_from_engine(self, engine: Engine) -> None:
        """Resume after `tracker` and the result of `get_host_engine` have been restored."""
        self.reload_tracker_state()

    def prepare_reset(self, env_indices: Array, seeds: Any) -> None:
        """Update `tracker` for a reset: unseeded, it truncates; seeded, it starts a new run."""
        tracker, seed = self.tracker, _get_first_seed(seeds)
        if seed is None:
            if tracker.is_scored[env_indices].any():
                tracker.record_truncation(env_indices)
                self.end_episodes(env_indices)
            tracker.flush_episodes(force=True)
        elif len(env_indices) == self.size:
            tracker.flush_episodes(force=True)
            if not tracker.curriculum.is_shared:  # or it would restart the other workers' draws
                tracker.curriculum.seed(seed)
            tracker.start_new_run()
        tracker.discard_episodes(env_indices)

    def fill_batch(self, batch: ProblemBatch, rows: Array, streams: Array) -> None:
        """Write the curriculum's next problems into `rows`. Implements `ProblemSource`."""
        space, draws = self.tracker.curriculum.space, self.tracker.pop_draws(len(rows))
        self._filled_rows = rows
        if isinstance(space, SamplerSpace):
            space.fill_batch(batch, rows, draws.problems, streams)
        else:
            for name, array in zip(batch._fields, batch, strict=True):
                array[rows] = draws.problems[name]
        self.tracker.begin_episodes(rows, draws)

    def has_explicit_problem(self, options: Any) -> bool:
        """Return whether the reset `options` specify a problem or a context."""
        if options is not None and not isinstance(options, Mapping):
            raise ValueError(f"options must be a dict, got {options!r}")
        return any((options or {}).get(name) is not None for name in self._explicit_option_keys)

    def reset_with_curriculum(
        self, engine: Engine, seed: Any, options: Any
    ) -> tuple[Any, dict[str, Any]]:
        """Reset an ATLAS environment with the curriculum as its problem source."""
        try:
            self.replace_source(engine, _ResetSource(self, seed))
            result: tuple[Any, dict[str, Any]] = self.env.reset(seed=seed, options=options)
        finally:
            self.restore_source()
        self._filled_rows = None
        return result


class _ResetSource(NamedTuple):
    """A problem source for one reset, called only after the reset's arguments are validated."""

    driver: Driver
    seed: Any

    def fill_batch(self, batch: ProblemBatch, rows: Array, streams: Array) -> None:
        self.driver.prepare_reset(rows, self.seed)
        self.driver.fill_batch(batch, rows, streams)


def _get_first_seed(seed: Any) -> int | None:
    """Return the first of a reset's seeds, which seeds the curriculum, or None."""
    seeds = [
        validation.validate_seed(value)
        for value in np.ravel(np.array(seed, object))
        if value is not None
    ]
    return seeds[0] if seeds else None
