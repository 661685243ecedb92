"""Evaluation of any policy: solve rates and their statistics. It does not need torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_atlas import load_problems
from gym_atlas.cave import settings_for
from gym_atlas.envs.vector import AtlasVectorEnv
from gym_atlas.levels.defaults import DEFAULT_MAX_STEPS
from gym_atlas.problems.batch import ProblemBatch, ProblemList
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.drivers.policy_loop import Policy, run_policy
from gym_atlas.wrappers.inspection import require_cpu_env

_MAX_ENVS = 1024
_BOOTSTRAP_RESAMPLES = 1000
_UNUSED_KEYWORDS = (
    *("problems", "caves", "sampler", "rooms", "objects", "task_length", "task_kind"),
    *("solvable_only", "autoreset_mode"),
)


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        mean: The mean solve rate over the problems.
        mean_interval: The 95% bootstrap interval of `mean`, resampling the problems.
        iqm: The interquartile mean of the solve rates.
        iqm_interval: The 95% bootstrap interval of `iqm`.
        cvar: The solve rate of the worst `cvar` fraction of the problems, measured on new
            episodes. None if `evaluate` was called with `cvar=None`.
        problems: The solve rate of each problem, by name.
        mean_return: The mean of `returns`.
        returns: The mean return of each problem, by name.
    """

    mean: float
    mean_interval: tuple[float, float]
    iqm: float
    iqm_interval: tuple[float, float]
    cvar: float | None
    problems: dict[str, float]
    mean_return: float
    returns: dict[str, float]


def evaluate(
    policy: Policy,
    problems: Any,
    episodes: int = 10,
    *,
    cvar: float | None = 0.1,
    seed: int = 0,
    **keywords: Any,
) -> Evaluation:
    """Run a policy for several episodes on each problem, and compute its solve rates.

    Args:
        policy: `policy(observations, is_first)` returns the actions for a vector environment.
            `is_first` is a bool array of shape `(num_envs,)` that marks the sub-environments
            whose observation starts an episode.
        problems: A suite name, a path, or a sequence of problems or a mapping from names to them.
        episodes: The number of episodes per problem.
        cvar: The fraction of problems with the lowest solve rates to evaluate again, or None.
        seed: The seed for the bootstrap and for ties in `cvar`. It does not seed the policy.
        **keywords: Environment keywords, such as `max_episode_steps` (512) or `observation`.
            For caves, the default step limit and `reward_horizon` depend on their size.

    Returns:
        The solve rates, the returns and their statistics.

    Raises:
        ValueError: If an argument is invalid, or a keyword would have no effect.
    """
    if isinstance(problems, str) or hasattr(problems, "__fspath__"):
        problems = load_problems(problems)
    batch, episodes = (
        ProblemBatch.pack(problems),
        validation.validate_integer("episodes", episodes, 1),
    )
    cvar_fraction = None if cvar is None else validation.validate_number("cvar", cvar, 0, 1)
    names = problems if isinstance(problems, Mapping) else range(batch.size)
    keywords = get_evaluation_keywords(batch, keywords)
    (rates, returns), rng = (
        _run_episodes(policy, batch, episodes, keywords),
        np.random.default_rng(seed),
    )

    cvar_solve_rate = None
    if cvar_fraction is not None:  # new episodes avoid the selection bias of the ranking
        worst_indices = np.lexsort((rng.random(batch.size), rates))[
            : max(round(cvar_fraction * batch.size), 1)
        ]
        cvar_solve_rate = float(
            _run_episodes(policy, batch.take(worst_indices), episodes, keywords)[0].mean()
        )
    return Evaluation(
        mean=float(rates.mean()),
        mean_interval=_compute_bootstrap_interval(np.mean, rates, rng),
        iqm=compute_interquartile_mean(rates),
        iqm_interval=_compute_bootstrap_interval(compute_interquartile_mean, rates, rng),
        cvar=cvar_solve_rate,
        problems=dict(zip(map(str, names), rates.tolist(), strict=True)),
        mean_return=float(returns.mean()),
        returns=dict(zip(map(str, names), returns.tolist(), strict=True)),
    )


def get_evaluation_keywords(batch: ProblemBatch, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return `keywords` merged over the default environment keywords for evaluating `batch`."""
    for name in keywords.keys() & _UNUSED_KEYWORDS:
        raise ValueError(
            f"{name}={keywords[name]!r} has no effect: evaluation runs complete episodes of "
            "exactly the given problems"
        )
    defaults = {"end_on_dead_state": True, "max_episode_steps": DEFAULT_MAX_STEPS}
    return {**defaults, **settings_for(batch), **keywords}


def compute_interquartile_mean(rates: Array) -> float:
    """Return the mean of `rates` without the lowest and the highest quarter."""
    quarter = len(rates) // 4
    return float(np.sort(rates)[quarter : len(rates) - quarter].mean())


def _compute_bootstrap_interval(
    statistic: Callable[[Array], Any], rates: Array, rng: Any
) -> tuple[float, float]:
    resampled = [statistic(rng.choice(rates, len(rates))) for _ in range(_BOOTSTRAP_RESAMPLES)]
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    return low, high


class _RoundRobinSource:
    """A problem source that cycles through a batch: each reset takes the next problem.

    Attributes:
        episode_indices: The index of each sub-environment's current episode.
    """

    def __init__(self, batch: ProblemBatch, num_envs: int) -> None:
        self.episode_indices = np.zeros(num_envs, np.int64)
        self._batch, self._started_count = batch, 0

    def fill_batch(self, problems: ProblemBatch, env_indices: Array, streams: Array) -> None:
        self.episode_indices[env_indices] = new_indices = self._started_count + np.arange(
            len(env_indices)
        )
        self._started_count += len(env_indices)
        problems.put(env_indices, self._batch.take(new_indices % self._batch.size))


def _run_episodes(
    policy: Policy, batch: ProblemBatch, episodes: int, keywords: dict[str, Any]
) -> Array:
    """Return a `(2, batch.size)` array: the solve rate and the mean return of each problem."""
    episode_count = batch.size * episodes
    num_envs = min(episode_count, _MAX_ENVS)
    envs = AtlasVectorEnv(
        num_envs, problems=ProblemList(batch), autoreset_mode="same_step", **keywords
    )
    require_cpu_env(envs)
    envs.engine.source = source = _RoundRobinSource(envs.config.fit_problems(batch), num_envs)
    observations, _ = envs.reset()
    is_first, returns = np.ones(num_envs, np.bool_), np.zeros(num_envs)
    results = np.zeros((2, episode_count))
    episode_indices = source.episode_indices.copy()
    for step in run_policy(policy, envs, observations, is_first, is_next_step=False):
        returns += step.rewards
        if len(ended := np.flatnonzero(step.has_ended & (episode_indices < episode_count))):
            successes = step.infos["final_info"]["is_success"]
            results[:, episode_indices[ended]] = successes[ended], returns[ended]
        returns[step.has_ended] = 0
        if (episode_indices := source.episode_indices.copy()).min() >= episode_count:
            break
    return np.asarray(results.reshape(2, episodes, batch.size).mean(1))
