"""The driver for a single environment."""

import warnings
from typing import Any

import numpy as np

from gym_atlas.envs.call_stack import find_time_limit
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.curricula.base import SHARING_HINT, is_worker
from gym_atlas.wrappers.drivers.base import Driver
from gym_atlas.wrappers.drivers.episode_tracker import UNREPORTED
from gym_atlas.wrappers.records import NO_ID
from gym_atlas.wrappers.spaces import AtlasSpace, SamplerSpace


class SingleDriver(Driver):
    """Drives any `gym.Env`."""

    def __init__(self, env: Any, curriculum: Curriculum) -> None:
        super().__init__(env, curriculum)
        if not curriculum.is_shared and is_worker():
            warnings.warn(
                "a curriculum in a worker process learns from that worker's episodes alone. "
                + SHARING_HINT,
                stacklevel=2,
            )
        self._has_ended = False
        self.reload_tracker_state()

    def reload_tracker_state(self) -> None:
        """Cache the tracker's values as Python scalars once per episode, to keep `step` fast."""
        self._problem_id, self._train = self.tracker.ids.item(), self.tracker.train.item()
        self._episode_return = 0.0
        self._last_info: dict[str, Any] = {}

    def reset(self, seed: Any, options: Any) -> tuple[Any, dict[str, Any]]:
        if not self.is_training:
            observation, info = self.env.reset(seed=seed, options=options)
            return observation, info | {"train": False, "problem_id": NO_ID}

        if self.step_limits is not None and (seed is not None or not self._has_ended):
            self.step_limits.set_outer_limit(find_time_limit(self.env))
        space = self.tracker.curriculum.space
        if self.has_explicit_problem(options):  # reset first: the environment may reject it
            observation, info = self.env.reset(seed=seed, options=options)
            self.tracker.discard_episodes(self.env_indices)
            self.prepare_reset(self.env_indices, seed)
        elif self.engine is not None and isinstance(space, AtlasSpace | SamplerSpace):
            observation, info = self.reset_with_curriculum(self.engine, seed, options)
        else:
            self.prepare_reset(self.env_indices, seed)
            draws = self.tracker.pop_draws(1)
            arguments = {"seed": seed} | space.reset_arguments(draws.problems[0].copy())
            options = {**(options or {}), **arguments.get("options", {})} or None
            observation, info = self.env.reset(seed=arguments["seed"], options=options)
            self.tracker.begin_episodes(self.env_indices, draws)
        self._has_ended = False
        self.reload_tracker_state()
        return observation, info | {"train": self._train, "problem_id": self._problem_id}

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not self.is_training:
            info["train"], info["problem_id"] = False, NO_ID
            return observation, reward, terminated, truncated, info

        tracker = self.tracker
        if tracker.records_steps:
            tracker.advance_step()
            tracker.record_step(action, reward)
        else:
            tracker.step_count += 1
        self._episode_return += reward
        self._last_info = info
        info["train"], info["problem_id"] = self._train, self._problem_id
        if terminated or truncated:
            self._has_ended = True
            self.end_episodes(self.env_indices, reward, terminated)
            tracker.flush_episodes()
        return observation, reward, terminated, truncated, info

    def end_episodes(
        self, env_indices: Array, last_reward: float = 0.0, terminated: bool = False
    ) -> None:
        if self.tracker.step_count == self.tracker.starts[0]:  # no step has been taken
            self.tracker.is_scored[0] = False
            return
        if self.engine is None:
            success = self.success_rule.evaluate_episode(
                self._episode_return, last_reward, terminated, self._last_info
            )
            outcome = self._episode_return, success, UNREPORTED
        else:
            if "actions" in self.tracker.curriculum.needs and self.tracker.is_scored[0]:
                self._check_step_count(self.engine.env_states.status["steps"].item())
            outcome = self.env.unwrapped.get_outcome()
        self.tracker.end_episodes(
            env_indices, np.array([[float(value)] for value in (*outcome, terminated)])
        )

    def _check_step_count(self, engine_step_count: int) -> None:
        if engine_step_count != self.tracker.step_count - self.tracker.starts[0]:
            raise ValueError("a wrapper adds or skips steps: put it outside the curriculum wrapper")
