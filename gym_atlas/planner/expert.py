"""`Expert`, a policy that follows the planner's plans."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_atlas.engine.cpu import step_all
from gym_atlas.engine.engine import Engine
from gym_atlas.engine.physics import TURN_LEFT
from gym_atlas.engine.state import EnvStates, StepOutputs
from gym_atlas.planner.batch import DEFAULT_BUDGET, NO_ACTION, UNKNOWN, Planner
from gym_atlas.utils.jit import Array


class Expert:
    """A policy that acts in a single or vector environment, from any state.

    It reads the full level, not just the observation. It follows its plan, and replans after a
    reset or when a different action was taken. Without a plan it turns left.

    >>> env = gym.make("Atlas-MultiRoom-v0")
    >>> _ = env.reset(seed=0)
    >>> expert, terminated = Expert(env), False
    >>> while not terminated:
    ...     _, _, terminated, _, info = env.step(expert.act())
    >>> info["is_success"]
    True

    Args:
        env: An Atlas environment or its native vector environment, on the CPU.
        budget: The maximum work per plan. One unit is about one search state.

    Attributes:
        status: `(num_envs,)` int8: SOLVED, UNSOLVABLE or UNKNOWN, for the state from which each
            environment was last planned.

    Raises:
        ValueError: If `env` is not supported or `budget` is out of range.
    """

    def __init__(self, env: Any, budget: int = DEFAULT_BUDGET) -> None:
        engine = getattr(getattr(env, "unwrapped", None), "engine", None)
        if not isinstance(engine, Engine):
            raise ValueError(
                f"expected an Atlas environment or its native vector, on the CPU, got {env!r}"
            )
        self._engine, self._is_single = engine, isinstance(env, gym.Env)
        self._env, self._unwrapped = env, env.unwrapped
        if self._is_single:
            self._unwrapped.tracks_step_limit = True
        self._planner = self._create_planner(self._get_step_limit(), budget)

        self.status = np.full(engine.size, UNKNOWN, np.int8)
        # The last column is always NO_ACTION, so a cursor stops there.
        self._plans = np.full((engine.size, 1), NO_ACTION, np.int8)
        self._cursors = np.zeros(engine.size, np.int64)
        self._expected_states = EnvStates._make(map(np.zeros_like, engine.env_states))
        self._out = StepOutputs.create_empty(engine.size, engine.limits, engine.rules.view_size)
        self._is_consistent = True  # False during `act`, and so after an interrupt in it

    def act(self) -> Any:
        """Return the next action.

        Returns:
            An int, or for a vector environment an int64 array of shape `(num_envs,)`.

        Raises:
            gymnasium.error.ResetNeeded: If the environment has not been reset.
        """
        engine = self._engine
        if not engine.problems.headers["width"].all():
            raise gym.error.ResetNeeded("call reset() first")
        diverged_indices = self._find_diverged_envs() if self._is_consistent else engine.env_indices
        self._is_consistent = False
        if len(diverged_indices):
            self._compute_plans(diverged_indices)
        planned_actions = self._plans[engine.env_indices, self._cursors].astype(np.int64)
        self._cursors += planned_actions != NO_ACTION
        actions = np.where(planned_actions == NO_ACTION, TURN_LEFT, planned_actions)
        step_all(self._expected_states, actions, engine.rules, self._out)
        self._is_consistent = True
        return int(actions[0]) if self._is_single else actions

    def _get_step_limit(self) -> int:
        if not self._is_single:
            return self._engine.rules.max_steps
        limit, env = int(self._unwrapped.step_limit), self._env
        while isinstance(env, gym.Wrapper):  # the last reset may have bypassed these
            if isinstance(env, gym.wrappers.TimeLimit):
                limit = min(limit, env._max_episode_steps)
            env = env.env
        return limit

    def _create_planner(self, step_limit: int, budget: int) -> Planner:
        rules = self._engine.rules._replace(max_steps=step_limit)
        return Planner(self._engine.limits, rules, budget)

    def _find_diverged_envs(self) -> Array:
        """Return the indices of the environments whose state differs from the planned one."""
        env_states, expected = self._engine.env_states, self._expected_states
        differs = np.zeros(self._engine.size, np.bool_)
        for name in ("status", "grids", "edges", "literals"):
            # As bytes: NumPy's comparison of records turns a KeyboardInterrupt into a TypeError.
            byte_differs = getattr(env_states, name).view(np.uint8) != getattr(expected, name).view(
                np.uint8
            )
            differs |= byte_differs.reshape(len(differs), -1).any(axis=1)
        return np.flatnonzero(differs)

    def _compute_plans(self, env_indices: Array) -> Array:
        """Replan for `env_indices`, and return a row of actions for each."""
        env_states = self._engine.env_states
        for expected, actual in zip(self._expected_states, env_states, strict=True):
            expected[env_indices] = actual[env_indices]
        if (step_limit := self._get_step_limit()) != self._planner.step_limit:
            self._planner = self._create_planner(step_limit, self._planner.budget)
        jobs = self._planner.create_jobs(len(env_indices))
        jobs["state"] = env_states.status["state"][env_indices]
        steps_left = step_limit - env_states.status["steps"][env_indices]
        jobs["max_steps"] = steps_left.clip(1, self._planner.max_steps)
        plans = self._planner.solve_jobs(self._engine.snapshot_problems(env_indices), None, jobs)

        max_length = plans.actions.shape[1]
        if max_length >= self._plans.shape[1]:
            self._plans = np.pad(self._plans, [(0, 0), (0, max_length)], constant_values=NO_ACTION)
        self._plans[env_indices] = NO_ACTION
        self._plans[env_indices, :max_length] = plans.actions
        self._cursors[env_indices], self.status[env_indices] = 0, plans.status
        return plans.actions
