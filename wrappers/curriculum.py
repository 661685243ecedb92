"""The curriculum wrappers. Each wraps a single or a vector environment, and keeps its API."""

from typing import Any, ClassVar

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper

from gym_atlas.wrappers.base import CurriculumMixin, find_curriculum_wrapper
from gym_atlas.wrappers.curricula import ACCEL, PLR, Curriculum
from gym_atlas.wrappers.drivers import create_driver
from gym_atlas.wrappers.drivers.success import SuccessFunction
from gym_atlas.wrappers.spaces import ProblemSpace


class VectorCurriculumWrapper(CurriculumMixin, VectorWrapper):
    """The wrapper that `CurriculumWrapper` and its subclasses return for a vector environment.

    Args:
        env: The vector environment.
        curriculum, success: As for `CurriculumWrapper`.
    """

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        curriculum: Curriculum,
        *,
        success: SuccessFunction | None = None,
    ) -> None:
        VectorWrapper.__init__(self, env)
        self._attach_curriculum(curriculum, success)
        self.autoreset_mode = self.metadata["autoreset_mode"]


class CurriculumWrapper(
    CurriculumMixin, gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs
):
    """Sample every episode's problem from a curriculum, and report the episode's outcome to it.

    >>> env = CurriculumWrapper(gym.make("Atlas-MultiRoom-v0"), PLR(capacity=1000))
    >>> observation, info = env.reset(seed=0)
    >>> info["train"], info["problem_id"] >= 0
    (True, True)

    Args:
        env: A Gymnasium `Env` or `VectorEnv`, or a PettingZoo `ParallelEnv`. The result has the
            same API.
        curriculum: The curriculum. If it has no space, it gets the environment's default space.
        success: `success(episode_return, terminated, info)` returns whether an episode succeeded.
            It replaces `info["is_success"]`.

    Raises:
        ValueError: If `env` is not supported, is incompatible with the curriculum's space, or
            already has a different curriculum.
    """

    def __new__(cls, env: Any = None, *arguments: Any, success: Any = None, **keywords: Any) -> Any:
        if isinstance(env, VectorEnv):
            curriculum = cls._resolve_curriculum(env, *arguments, **keywords)
            return VectorCurriculumWrapper(env, curriculum, success=success)
        if hasattr(env, "possible_agents") and not isinstance(env, gym.Env):
            from gym_atlas.wrappers.parallel import wrap_parallel_env  # which imports PettingZoo

            return wrap_parallel_env(
                lambda inner: cls._resolve_curriculum(inner, *arguments, **keywords), env, success
            )
        if env is not None and not isinstance(env, gym.Env):
            raise ValueError(
                f"expected a Gymnasium Env or VectorEnv, got {env!r}. For another library's "
                "vector environment, create one curriculum and wrap each sub-environment: "
                "CurriculumWrapper(env, shared)"
            )
        return super().__new__(cls)

    def __init__(
        self, env: Any, curriculum: Curriculum, *, success: SuccessFunction | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, _disable_deepcopy=True, curriculum=curriculum, success=success
        )
        gym.Wrapper.__init__(self, env)
        self._attach_curriculum(curriculum, success)

    @classmethod
    def _resolve_curriculum(cls, env: Any, curriculum: Curriculum) -> Curriculum:
        return curriculum


class LevelReplay(CurriculumWrapper):
    """Prioritised Level Replay (PLR): replay the problems with the highest scores.

    For an environment without problems or contexts, the problems are reset seeds.

    >>> envs = LevelReplay(gym.make_vec("Atlas-MultiRoom-v0", num_envs=64), replay=0.5)

    Args:
        env: See `CurriculumWrapper`.
        space: A `ProblemSpace` that replaces the environment's default space.
        success: See `CurriculumWrapper`.
        **settings: `seed`, and the fields of `ReplaySettings`. In a stack of wrappers they apply to
            the one shared curriculum.

    Raises:
        ValueError: If a setting is invalid, or for the reasons in `CurriculumWrapper`.
    """

    _default_settings: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        env: Any,
        *,
        space: ProblemSpace | None = None,
        success: SuccessFunction | None = None,
        **settings: Any,
    ) -> None:
        record_arguments = gym.utils.RecordConstructorArgs.__init__
        record_arguments(self, _disable_deepcopy=True, space=space, success=success, **settings)
        super().__init__(
            env, self._resolve_curriculum(env, space=space, **settings), success=success
        )

    @classmethod
    def _resolve_curriculum(  # type: ignore[override]
        cls, env: Any, *, space: Any = None, seed: int | None = None, **settings: Any
    ) -> Curriculum:
        inner = find_curriculum_wrapper(env)
        if inner is None or not isinstance(shared := inner.curriculum, PLR):
            return PLR(space, seed=seed, **cls._default_settings | settings)
        current_settings = vars(shared.settings)
        missing_defaults = {
            name: value
            for name, value in cls._default_settings.items()
            if not current_settings[name]
        }
        trial_curriculum = PLR(
            space or shared.space, seed=seed, **current_settings | missing_defaults | settings
        )
        create_driver(inner.env, trial_curriculum)  # validate before changing the shared curriculum
        shared.apply_settings(
            shared.space if space is None else trial_curriculum.space, trial_curriculum.settings
        )
        if seed is not None:
            shared.seed(seed)
        return shared


class Mutation(LevelReplay):
    """ACCEL: level replay that also creates problems by mutating the highest-scoring ones.

    The arguments are those of `LevelReplay`.

    >>> envs = Mutation(gym.make_vec("Atlas-MultiRoom-v0", num_envs=64, sampler="independent"))
    """

    _default_settings: ClassVar[dict[str, Any]] = ACCEL.defaults


class HindsightRelabel(LevelReplay):
    """Level replay that also creates solvable problems by relabeling failed episodes.

    The arguments are those of `LevelReplay`. See also `relabeled` and `counterfactual`.

    >>> envs = HindsightRelabel(Mutation(gym.make_vec("Atlas-MultiRoom-v0", num_envs=64)))
    """

    _default_settings: ClassVar[dict[str, Any]] = {"hindsight": 0.25}
