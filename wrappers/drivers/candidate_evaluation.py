"""Scores a curriculum's candidates in rollouts that are not used for training."""

from typing import Any

import numpy as np

from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.drivers import Driver, create_driver
from gym_atlas.wrappers.drivers.env_settings import read_env_settings
from gym_atlas.wrappers.drivers.policy_loop import Policy, run_policy
from gym_atlas.wrappers.drivers.success import SuccessFunction
from gym_atlas.wrappers.records import NO_ID, Draws, Episodes
from gym_atlas.wrappers.spaces.configured import SOURCE_SETTINGS
from gym_atlas.wrappers.spaces.environment import EnvSettings, describe_differences


class _CandidateQuota(Curriculum):
    """A proxy curriculum that serves a fixed number of candidates, and then unscored padding.

    Waiting for all candidates, instead of the first episodes to end, avoids a bias towards short
    episodes.
    """

    def __init__(self, curriculum: Curriculum, episodes: int) -> None:
        super().__init__(curriculum.space, seed=0)
        self.curriculum, self.needs = curriculum, curriculum.needs
        self.unstarted_count = self.unfinished_count = episodes

    def attach_environment(self, environment: EnvSettings) -> None:
        """Keep the settings of the training environment."""

    def sample(self, n: int) -> Draws:
        candidate_count = min(n, self.unstarted_count)
        self.unstarted_count -= candidate_count
        padding_draws = self.space.draw(n - candidate_count, self.rng)
        padding_draws.tickets["id"] = NO_ID
        draws = Draws.join(self.curriculum.propose(candidate_count), padding_draws)
        draws.tickets["train"] = False
        return draws

    def update(self, episodes: Episodes) -> None:
        self.curriculum.update(episodes)
        self.unfinished_count -= episodes.draws.size


def check_same_environment(driver: Driver, envs: Any) -> None:
    """Raise ValueError if `envs` would play the curriculum's problems under other rules."""
    expected = read_env_settings(driver.env).identity
    if driver.step_limits is not None:
        expected |= {"max_episode_steps": driver.step_limits.limit}
    expected = {name: value for name, value in expected.items() if name not in SOURCE_SETTINGS}
    actual = read_env_settings(envs).identity
    if differences := describe_differences(expected, actual, "the training environment", "envs"):
        raise ValueError(f"envs must have the training environment's settings: {differences}")


def evaluate_candidates(
    curriculum: Curriculum,
    policy: Policy,
    envs: Any,
    episodes: int,
    success: SuccessFunction | None = None,
) -> None:
    """Run `episodes` candidates to completion in `envs`, which uses next-step autoreset."""
    quota = _CandidateQuota(curriculum, episodes)
    driver = create_driver(envs, quota)
    driver.set_success_function(success)
    driver.tracker.step_limits = None  # the limit of the training environment holds
    seed = curriculum.apply(lambda instance: int(instance.rng.integers(2**31)))
    observations, _ = driver.reset(seed, None)
    is_first = driver.to_env_device(np.ones(driver.size, np.bool_))
    for step in run_policy(policy, driver, observations, is_first, is_next_step=True):
        if step.output is not None:
            driver.report_values(step.output)
        elif "values" in quota.needs:
            raise ValueError(
                "this curriculum's score needs a policy that returns (actions, values)"
            )
        else:
            driver.exchange()
        driver.tracker.flush_episodes(force=True)
        if not quota.unfinished_count:
            break
