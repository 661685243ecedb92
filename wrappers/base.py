"""The API that all curriculum wrappers share, for single and vector environments."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gym_atlas.engine.state import NO_STEP_LIMIT
from gym_atlas.envs.vector import AtlasVectorEnv
from gym_atlas.levels.defaults import DEFAULT_MAX_STEPS
from gym_atlas.registration import make_vector_env
from gym_atlas.storage.files import PathLike
from gym_atlas.storage.states import open_state, save_state
from gym_atlas.utils import validation
from gym_atlas.wrappers.curricula import PLR, Curriculum
from gym_atlas.wrappers.drivers import Driver, candidate_evaluation, create_driver, run_state
from gym_atlas.wrappers.drivers.outer_wrappers import (
    check_curriculum_is_shared,
    find_reward_wrapper,
)
from gym_atlas.wrappers.drivers.policy_loop import Policy
from gym_atlas.wrappers.drivers.success import SuccessFunction
from gym_atlas.wrappers.inspection import REWARD_WRAPPERS, get_wrapper_names, iterate_wrappers
from gym_atlas.wrappers.replay.hindsight import HindsightBuffer
from gym_atlas.wrappers.replay.transitions import Transitions

_MAX_SCOUTING_ENVS = 1024
# Raised by Ctrl-C and by signal handlers. Any other error leaves the driver unchanged.
_INTERRUPTS = (KeyboardInterrupt, SystemExit, TimeoutError, InterruptedError)


class CurriculumMixin:
    """The methods of every curriculum wrapper.

    In a stack of curriculum wrappers, the innermost owns the driver and the others delegate to it.
    """

    env: Any

    def _attach_curriculum(self, curriculum: Curriculum, success: SuccessFunction | None) -> None:
        self._owner = owner = find_curriculum_wrapper(self.env) or self
        if owner is not self and owner.curriculum is not curriculum:
            raise ValueError(
                "this environment has a curriculum already: LevelReplay, Mutation and "
                "HindsightRelabel stack on each other, and on a CurriculumWrapper of PLR or ACCEL"
            )
        if success is None and owner is not self:
            success = owner.driver.success_rule.function
        driver = create_driver(owner.env, curriculum)
        driver.set_success_function(success)
        if isinstance(owner.env, gym.Env):
            check_curriculum_is_shared(owner.env, curriculum)
        owner._driver, owner._has_checked_sharing = driver, False

    _driver: Driver
    _has_checked_sharing: bool

    @property
    def driver(self) -> Driver:
        """The `Driver`, which all wrappers in a stack share."""
        return self._owner._driver

    @property
    def curriculum(self) -> Any:
        """The `Curriculum`, which all wrappers in a stack share."""
        return self.driver.tracker.curriculum

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Reset the environment on problems sampled from the curriculum.

        Args:
            seed: Also reseeds the curriculum's sampling, unless it is shared. Its buffer is kept.
            options: Passed to the environment. A problem given here is played but not scored.

        Returns:
            The observation, and the info with `train` and `problem_id` added.
        """
        if self._owner is not self:
            return self.env.reset(seed=seed, options=options)  # type: ignore[no-any-return]
        driver = self._driver
        try:
            if seed is not None or not self._has_checked_sharing:
                if isinstance(self.env, gym.Env):
                    check_curriculum_is_shared(self.env, self.curriculum)
                self._has_checked_sharing = True
            if "values" in driver.tracker.step_arrays:
                driver.tracker.reward_wrapper = find_reward_wrapper()
            return driver.reset(seed, options)
        except _INTERRUPTS:
            driver.recover_from_interrupt()
            raise

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step the environment, and record the step for the curriculum.

        Args:
            action: An action, or a batch of actions, for the wrapped environment.

        Returns:
            `(observation, reward, terminated, truncated, info)`, with `train` and `problem_id`
            added to `info`.
        """
        try:
            return (self._driver if self._owner is self else self.env).step(action)
        except _INTERRUPTS:
            self.driver.recover_from_interrupt()
            raise

    def report_values(self, values: Any, rewards: Any = None) -> None:
        """Report the critic's value estimates for the steps since the last call.

        Args:
            values: Of shape `(steps, num_envs)`. Each row has the values of the observations on
                which that step's actions were chosen.
            rewards: The rewards that the learner received, in the same shape. Required if an outer
                wrapper or the learner scales, clips or otherwise changes the rewards.

        Raises:
            ValueError: If a shape is wrong, a number is not finite, or an outer reward wrapper was
                found and `rewards` is None.
        """
        tracker, reward_wrapper = self.driver.tracker, self.driver.tracker.reward_wrapper
        if rewards is None and reward_wrapper is not None:
            raise ValueError(
                f"{reward_wrapper} changes the rewards outside the curriculum wrapper, so the "
                "values are in other units than the rewards that it saw: pass the learner's, as "
                "in report_values(values, rewards=rewards)"
            )
        if tracker.curriculum.is_shared and tracker.size == 1 and np.shape(values)[1:2] > (1,):
            raise ValueError(
                f"a worker takes only its own column of the values, got {np.shape(values)}: use "
                'env_method("report_values", values[:, i], indices=i). Gymnasium\'s call cannot '
                "address one worker, so put the curriculum wrapper around its vector env instead"
            )
        with self._recover_from_interrupts():
            self.driver.report_values(values, rewards)

    def exchange(self) -> None:
        """On a GPU, report finished episodes to the curriculum and upload more problems."""
        with self._recover_from_interrupts():
            self.driver.exchange()

    def stats(self) -> dict[str, float]:
        """Return the curriculum's metrics by name, as Python numbers."""
        return self.driver.tracker.curriculum.stats()

    def eval(self) -> None:
        """Stop updating the curriculum, and play the environment's problems from the next reset."""
        with self._recover_from_interrupts():
            self.driver.set_training(False)

    def train(self) -> None:
        """Undo `eval`, from each sub-environment's next reset."""
        with self._recover_from_interrupts():
            self.driver.set_training(True)

    def scout(self, policy: Policy, episodes: int, envs: Any = None) -> None:
        """Score candidate problems in separate rollouts, which the agent does not train on.

        Args:
            policy: `policy(observations, is_first)` returns a batch of actions, or
                `(actions, values)` if the score needs values.
            episodes: The number of episodes to run.
            envs: A vector environment in next-step mode, without a curriculum wrapper. For ATLAS
                problems it defaults to an unwrapped one of `min(episodes, 1024)` sub-environments.

        Raises:
            ValueError: If `envs` is required but missing, is not of that kind, or differs from the
                training environment in its settings; or if `policy` omits values that are needed.
        """
        episodes = validation.validate_integer("episodes", episodes, 1)
        if is_default := envs is None:
            self._check_rewards_are_unchanged()
            envs = self._create_scouting_envs(min(episodes, _MAX_SCOUTING_ENVS))
        is_usable = isinstance(envs, VectorEnv) and find_curriculum_wrapper(envs) is None
        if not is_usable or envs.metadata.get("autoreset_mode") is not AutoresetMode.NEXT_STEP:
            raise ValueError(
                f"envs must be a vector environment in next-step mode, with no curriculum "
                f"wrapper, got {envs!r}"
            )
        if not is_default:
            candidate_evaluation.check_same_environment(self.driver, envs)
        success = self.driver.success_rule.function
        candidate_evaluation.evaluate_candidates(self.curriculum, policy, envs, episodes, success)

    def relabeled(self, episodes: int = 32, seed: int | None = None) -> Transitions:
        """Return recent failed episodes, each relabeled as a success at a task that it completed.

        Args:
            episodes: The maximum number of episodes.
            seed: Seeds the choice of episodes and tasks.

        Raises:
            ValueError: If the curriculum does not have hindsight enabled.
        """
        curriculum = self.driver.tracker.curriculum
        return curriculum.apply(
            lambda instance: _get_hindsight_buffer(instance).relabeled(episodes, seed)
        )

    def counterfactual(self, episodes: int = 32, seed: int | None = None) -> Transitions:
        """Return the transitions that recent episodes would have in other reward machine states.

        Args:
            episodes: The maximum number of episodes.
            seed: Seeds the choice of episodes.

        Raises:
            ValueError: If the curriculum does not have hindsight enabled.
        """
        curriculum = self.driver.tracker.curriculum
        return curriculum.apply(
            lambda instance: _get_hindsight_buffer(instance).counterfactual(episodes, seed)
        )

    def save(self, path: PathLike) -> None:
        """Atomically write the curriculum and the episodes in progress to `path`.

        Args:
            path: The output file.

        Raises:
            ValueError: If the environment is not a single or a native vector ATLAS environment.
            RuntimeError: If an interrupt left the episodes in progress invalid.
        """
        with self._recover_from_interrupts():
            state = run_state.get_run_state(self.driver)
        save_state(path, run_state.KIND, run_state.VERSION, state)

    def load(self, path: PathLike) -> None:
        """Restore a run that `save` wrote to `path`. It resumes with the next `step`.

        Args:
            path: The input file.

        Raises:
            ValueError: If the file is invalid or has other settings. The run is then unchanged.
        """
        run_state.require_engine(self.driver)
        with (
            open_state(path, run_state.KIND, run_state.VERSION) as state,
            self._recover_from_interrupts(),
        ):
            run_state.restore_run_state(self.driver, state)

    @contextmanager
    def _recover_from_interrupts(self) -> Iterator[None]:
        try:
            yield
        except _INTERRUPTS:
            self.driver.recover_from_interrupt()
            raise

    def _check_rewards_are_unchanged(self) -> None:
        tracker = self.driver.tracker
        inner_reward_wrappers = REWARD_WRAPPERS.intersection(get_wrapper_names(self.driver.env))
        name = tracker.reward_wrapper or min(inner_reward_wrappers, default=None)
        if "values" in tracker.step_arrays and name is not None:
            raise ValueError(
                f"{name} changes the rewards, so the values are in other units than the default "
                "environment's rewards: pass scout envs= with the same reward wrapper"
            )

    def _create_scouting_envs(self, size: int) -> AtlasVectorEnv:
        config, step_limits = self.driver.config, self.driver.step_limits
        if config is None or step_limits is None:
            raise ValueError("scout needs envs=, a vector environment of the same kind")
        keywords = {field.name: getattr(config, field.name) for field in fields(config)}
        keywords["render_mode"] = None
        if (gpu := getattr(self.driver.env.unwrapped, "gpu", None)) is not None:
            keywords["device"] = gpu.name
        limit = DEFAULT_MAX_STEPS if step_limits.limit == NO_STEP_LIMIT else step_limits.limit
        return make_vector_env(size, max_episode_steps=limit, **keywords)


def _get_hindsight_buffer(curriculum: Curriculum) -> HindsightBuffer:
    if not isinstance(curriculum, PLR) or curriculum.hindsight_buffer is None:
        raise ValueError(
            "no episodes are stored: wrap the environment in HindsightRelabel, or share a PLR or "
            "ACCEL that has hindsight on"
        )
    return curriculum.hindsight_buffer


def find_curriculum_wrapper(env: Any) -> CurriculumMixin | None:
    """Return the curriculum wrapper that owns the driver of `env`, or None."""
    return next(
        (
            wrapper._owner
            for wrapper in iterate_wrappers(env)
            if isinstance(wrapper, CurriculumMixin)
        ),
        None,
    )
