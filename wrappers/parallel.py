"""Curriculum wrappers for a PettingZoo `ParallelEnv`. See `docs/teams.md`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from gym_atlas.utils.extras import require_extra

try:
    from pettingzoo.utils import BaseParallelWrapper, ParallelEnv  # type: ignore[import-untyped]
except ModuleNotFoundError:
    require_extra("pettingzoo")
    raise

from gym_atlas.envs.team.env import TeamEnv
from gym_atlas.envs.team.parallel import AtlasParallelEnv
from gym_atlas.problems.validation import validate_batch
from gym_atlas.storage.files import PathLike
from gym_atlas.storage.states import open_state, save_state
from gym_atlas.wrappers.base import CurriculumMixin
from gym_atlas.wrappers.curricula import PLR, Curriculum
from gym_atlas.wrappers.drivers import Driver, run_state
from gym_atlas.wrappers.spaces import AtlasSpace, ProblemSpace, SeedSpace, TeamSpace

_KIND, _VERSION = "team run", 1
_MAX_SCOUTING_ENVS = 16


def wrap_parallel_env(
    resolve_curriculum: Callable[[Any], Curriculum], env: Any, success: Any
) -> Any:
    """Wrap a ParallelEnv in the curriculum that `resolve_curriculum` gives for it."""
    adapter = _SingleAgentAdapter(env)
    curriculum = resolve_curriculum(adapter)
    if (inner := _find_parallel_wrapper(env)) is not None:
        _check_curriculum(curriculum)  # before stacking changes the settings that are in use
        if curriculum.is_bound:
            _check_space(curriculum.space, adapter.unwrapped)
        curriculum = resolve_curriculum(inner._single)
    return ParallelCurriculumWrapper(env, curriculum, success=success)


class ParallelCurriculumWrapper(CurriculumMixin, BaseParallelWrapper):  # type: ignore[misc]
    """The wrapper that `CurriculumWrapper` and its subclasses return for a `ParallelEnv`.

    A team's episode counts as one episode, with the agents' mean reward.
    """

    _single: "_DriverOwner"

    def __init__(self, env: Any, curriculum: Curriculum, *, success: Any = None) -> None:
        BaseParallelWrapper.__init__(self, env)
        adapter, inner = _SingleAgentAdapter(env), _find_parallel_wrapper(env)
        _check_curriculum(curriculum)
        if inner is None:
            curriculum.apply(
                partial(
                    _configure_for_team,
                    None if curriculum.is_bound else adapter.create_default_space(),
                )
            )
            _check_space(curriculum.space, adapter.unwrapped)
        single_env = adapter if inner is None else inner._single
        self._single = _DriverOwner(single_env, curriculum, success)
        self._is_innermost = inner is None

    @property
    def driver(self) -> Driver:
        return self._single.driver

    def reset(self, seed: Any = None, options: Any = None) -> Any:
        """Reset on a curriculum problem. `seed` reseeds its sampling, and keeps its buffer."""
        if not self._is_innermost:
            return self.env.reset(seed=seed, options=options)
        return _add_episode_infos(*self._single.reset(seed=seed, options=options))

    def step(self, actions: Any) -> Any:
        """Step, and add `train` and `problem_id` to every agent's info."""
        if not self._is_innermost:
            return self.env.step(actions)
        result, _, _, _, episode_infos = self._single.step(actions)
        return _add_episode_infos(result, episode_infos)

    def report_values(self, values: Any, rewards: Any = None) -> None:
        """Report `(steps,)` team values and rewards, or `(steps, agents)` ones to be averaged."""
        rewards = None if rewards is None else self._average_agents(rewards)
        super().report_values(self._average_agents(values), rewards)

    def _average_agents(self, report: Any) -> Any:
        array = np.asarray(report, np.float32)
        is_per_agent = array.shape[1:] in [(self.max_num_agents,), (self.max_num_agents, 1)]
        return array.mean(axis=1) if is_per_agent else array

    def save(self, path: PathLike) -> None:
        """Atomically write the curriculum and the episode in progress to `path`."""
        with self._recover_from_interrupts():
            state = run_state.get_run_state(self.driver)
        team_state = {
            "poses": self.unwrapped.team.engine.get_poses(),
            "is_playing": bool(self.agents),
        }
        save_state(path, _KIND, _VERSION, state | team_state)

    def load(self, path: PathLike) -> None:
        """Restore a saved run, to resume with the next `step`. An invalid file changes nothing."""
        run_state.require_engine(self.driver)
        base_env = self.unwrapped
        with open_state(path, _KIND, _VERSION) as state, self._recover_from_interrupts():
            grid = validate_batch(state["engine"]["now"]).problem(0).level.grid
            base_env.team.engine.check_poses(grid, state["poses"])
            agents = list(base_env.team.names) if state["is_playing"] else []
            run_state.restore_run_state(self.driver, state)
        base_env.team.set_poses(state["poses"])
        base_env.agents = agents

    def _create_scouting_envs(self, size: int) -> Any:
        if not isinstance(self.unwrapped, AtlasParallelEnv):
            return super()._create_scouting_envs(size)
        team = self.unwrapped.team
        keywords = vars(replace(team.config, render_mode=None))
        create_env = partial(
            TeamEnv, team.num_agents, max_episode_steps=team.max_episode_steps, **keywords
        )
        return gym.vector.SyncVectorEnv([create_env] * min(size, _MAX_SCOUTING_ENVS))


class _DriverOwner(CurriculumMixin, gym.Wrapper[Any, Any, Any, Any]):
    """Owns the driver of a ParallelEnv, and stacks as a single-environment wrapper does."""

    def __init__(self, env: Any, curriculum: Curriculum, success: Any) -> None:
        gym.Wrapper.__init__(self, env)
        self._attach_curriculum(curriculum, success)


class _SingleAgentAdapter(gym.Env[Any, Any]):
    """A `ParallelEnv` as a `gym.Env`, with the mean reward and the full result as observation."""

    def __init__(self, env: Any) -> None:
        if not isinstance(env, ParallelEnv):
            raise ValueError(
                f"a curriculum needs PettingZoo's parallel form, got {env}: wrap the ParallelEnv, "
                "and then convert it with pettingzoo.utils.parallel_to_aec"
            )
        self.env = env
        self.action_space = gym.spaces.Dict(
            [(agent, env.action_space(agent)) for agent in env.possible_agents]
        )

    @property
    def unwrapped(self) -> gym.Env[Any, Any]:
        base_env = self.env.unwrapped
        return base_env.team if isinstance(base_env, AtlasParallelEnv) else self

    def create_default_space(self) -> ProblemSpace:
        team = self.unwrapped
        if not isinstance(team, TeamEnv):
            return SeedSpace()
        if team.num_agents == 1:
            return AtlasSpace(team.config, team.max_episode_steps)
        return TeamSpace(team.num_agents, team.config, team.max_episode_steps)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed, options=options), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, rewards, terminations, _, infos = result = self.env.step(action)
        reward = sum(rewards.values()) / max(len(rewards), 1)
        successes = [info["is_success"] for info in infos.values() if "is_success" in info]
        info = {**infos, "is_success": any(successes)} if successes else dict(infos)
        if self.env.agents:
            return result, reward, False, False, info
        terminated = any(terminations.values())
        return result, reward, terminated, not terminated, info


def _add_episode_infos(result: Any, episode_infos: dict[str, Any]) -> Any:
    for info in result[-1].values():
        info["train"], info["problem_id"] = episode_infos["train"], episode_infos["problem_id"]
    return result


def _find_parallel_wrapper(env: Any) -> ParallelCurriculumWrapper | None:
    while isinstance(env, BaseParallelWrapper):
        if isinstance(env, ParallelCurriculumWrapper):
            return env
        env = env.env
    return None


def _check_curriculum(curriculum: Any) -> None:
    if not isinstance(curriculum, Curriculum):
        raise ValueError(f"expected a Curriculum, such as PLR(), got {curriculum!r}")
    if curriculum.apply(lambda instance: isinstance(instance, PLR) and instance.settings.hindsight):
        raise ValueError(
            "hindsight cannot relabel a team's episodes: it replays one agent's actions, and makes "
            "problems whose level holds one agent. Use LevelReplay or Mutation, without hindsight="
        )


def _check_space(space: ProblemSpace, team: Any) -> None:
    if not isinstance(team, TeamEnv) or not isinstance(space, AtlasSpace):
        return
    if (space.num_agents if isinstance(space, TeamSpace) else 1) != team.num_agents:
        raise ValueError(
            f"this space's problems may not suit a team of {team.num_agents}: "
            f"leave the space out, or name it as TeamSpace({team.num_agents}, ...)"
        )


def _configure_for_team(space: ProblemSpace | None, curriculum: Curriculum) -> None:
    if space is not None and not curriculum.is_bound:
        curriculum.bind(space)
    # Regret would always rank highest the problems that one agent can solve but the team cannot.
    is_for_team = isinstance(curriculum.space, TeamSpace)
    if is_for_team and isinstance(curriculum, PLR) and curriculum.settings.score is None:
        curriculum.apply_settings(
            curriculum.space, curriculum.settings.replace_fields(score="learnability")
        )
