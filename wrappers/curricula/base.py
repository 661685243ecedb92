"""The abstract base class of all curricula."""

import copy
import multiprocessing
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from gym_atlas.engine.step_limit import validate_step_limit
from gym_atlas.storage.files import PathLike
from gym_atlas.storage.states import State, get_rng_state, open_state, restore_rng, save_state
from gym_atlas.utils import validation
from gym_atlas.wrappers.records import Draws, Episodes
from gym_atlas.wrappers.spaces import ProblemSpace
from gym_atlas.wrappers.spaces.environment import (
    KEYWORDS_SETTING,
    EnvSettings,
    Settings,
    describe_differences,
)
from gym_atlas.wrappers.spaces.saved import (
    SETTINGS_KEY,
    SavedSettings,
    check_saved_state,
    convert_to_arrays,
    find_longest_plan,
    prepare_transfer,
)

SHARING_HINT = (
    "To share one, put the curriculum wrapper around the vector environment, or make "
    "shared = SharedCurriculum(curriculum) in the main process (on Ray, RayCurriculum) and "
    "use CurriculumWrapper(env, shared) in each worker"
)

_KIND, _VERSION = "curriculum", 1
_BASE_ATTRIBUTES = {  # the instance attributes that the base classes define
    *("_space", "_process", "rng", "needs", "discount", "_space_revision", "_environment"),
    *("_standalone_settings", "_loaded_settings", "_detected_step_limit"),
}


class Curriculum(ABC):
    """Base class of curricula, which sample problems and learn from the episodes played on them.

    A subclass must implement `sample` and `update`.

    Args:
        space: The problem space to sample from. If None, the wrapper binds its environment's.
        seed: The seed of `rng`. A wrapper's `reset(seed=)` replaces it.

    Attributes:
        needs: The per-step arrays that `update` reads: "actions", "rewards" or "values".
        rng: The random number generator for sampling.
    """

    needs: frozenset[str] = frozenset()
    method: ClassVar[str] = ""
    """The name in saved files. Curricula with the same `method` can load each other's files."""
    is_shared: ClassVar[bool] = False
    """Whether this object and its copies, in any process, are proxies for one curriculum."""

    _environment: Settings | None = None  # the identity of the environment, once attached
    _standalone_settings: Settings | None = None  # the space's, before it inherited any
    _loaded_settings: SavedSettings | None = None  # from a `load` that precedes attachment
    _detected_step_limit: int | None = None

    def __init__(self, space: ProblemSpace | None = None, *, seed: int | None = None) -> None:
        self._space: ProblemSpace | None = None
        self._process = os.getpid()
        self.rng = np.random.default_rng(None if seed is None else validation.validate_seed(seed))
        if space is not None:
            self.bind(space)

    @abstractmethod
    def sample(self, n: int) -> Draws:
        """Sample problems for the next episodes.

        Args:
            n: The number of problems.

        Returns:
            A `Draws` with `n` rows: the problems and their metadata (`tickets`).
        """

    @abstractmethod
    def update(self, episodes: Episodes) -> None:
        """Update the curriculum from finished episodes.

        Args:
            episodes: Episodes on problems that this curriculum sampled. They may arrive in any
                order and with any delay.
        """

    def propose(self, n: int) -> Draws:
        """Sample candidates that are played only to be scored. By default, call `sample`.

        Args:
            n: The number of candidates.

        Returns:
            A `Draws` with `n` rows.
        """
        return self.sample(n)

    def stats(self) -> dict[str, float]:
        """Return scalar metrics by name, as Python numbers that any logger accepts."""
        return {}

    def seed(self, seed: int) -> None:
        """Reseed `rng`, and keep the learned state.

        Args:
            seed: A non-negative integer.

        Raises:
            ValueError: If `seed` is invalid.
        """
        self.rng = np.random.default_rng(validation.validate_seed(seed))

    def set_step_limit(self, step_limit: int) -> None:
        """Plan for episodes of at most `step_limit` steps, a limit that a wrapper has detected."""
        space, step_limit = self.space, validate_step_limit("step_limit", step_limit)
        env_limit = space.get_settings().get("max_episode_steps")
        # Another curriculum on the same space object may have set the space's limit already.
        is_new = env_limit is not None and step_limit != (self._detected_step_limit or env_limit)
        if space.set_step_limit(step_limit) or is_new:
            self.replan_problems()
        self._detected_step_limit = None if step_limit == env_limit else step_limit

    def replan_problems(self) -> None:  # noqa: B027
        """Replan the stored problems after the step limit or the environment has changed."""

    def apply[Result](self, function: Callable[[Any], Result]) -> Result:
        """Call a function on the curriculum. A shared curriculum passes the underlying one.

        Args:
            function: A function that takes the curriculum.

        Returns:
            The function's result.
        """
        return function(self)

    def save(self, path: PathLike) -> None:
        """Write the curriculum's state to a file, atomically.

        Args:
            path: The output file.

        Raises:
            ValueError: If `restore` rejects the state, so that the file would not load.
        """
        save_state(path, _KIND, _VERSION, self.get_validated_state())

    def load(self, path: PathLike, *, transfer: bool = False) -> None:
        """Resume from a file that `save` wrote, and keep this curriculum's settings.

        Args:
            path: The input file.
            transfer: Whether to accept a file that was saved with other space or environment
                settings. Its problems are replanned, and seeds and contexts outside this space
                are dropped.

        Raises:
            ValueError: If the curriculum has no space yet, or the file is invalid or
                incompatible. The curriculum is then unchanged.
        """
        self.check_bound()
        transfer = validation.validate_bool("transfer", transfer)
        with open_state(path, _KIND, _VERSION) as state:
            self.load_state(state, transfer=transfer)

    def get_validated_state(self) -> State:
        """Return `state()`, after a trial `restore` of it on a shallow copy."""
        state = self.state()
        if self.is_bound:
            try:
                copy.copy(self).restore(convert_to_arrays(state))
            except (ValueError, KeyError, IndexError) as error:
                raise ValueError(
                    f"this {type(self).__name__} was not saved, since restore rejects its state: "
                    f"{error}"
                ) from error
        return state

    def load_state(self, state: State, *, transfer: bool = False) -> None:
        """Check the saved settings, call `restore`, and replan if the saved plans are stale."""
        space = self.space
        self._check_method(state)
        if transfer:
            state = prepare_transfer(state, space)
        else:
            state = state | {SETTINGS_KEY: self._check_settings(state).to_state()}
        with roll_back_on_error(self, space):
            self.restore(state)
            is_stale = space.step_limit is not None and find_longest_plan(state) > space.step_limit
            if transfer or is_stale:
                self.replan_problems()

    def state(self) -> State:
        """Return the state that `save` writes. A subclass adds its arrays and numbers.

        Raises:
            ValueError: If a subclass adds instance attributes but does not override `state`.
        """
        if type(self).state is Curriculum.state and (
            unsaved_names := vars(self).keys() - _BASE_ATTRIBUTES
        ):
            raise ValueError(
                f"saving this {type(self).__name__} would lose {', '.join(sorted(unsaved_names))}: "
                "override state and restore, which may omit attributes that are only settings"
            )
        state = {"method": self.method, "rng": get_rng_state(self.rng)}
        if not self.is_bound:
            return state
        saved = self._loaded_settings
        if saved is None or not saved.effective:
            settings = self._get_settings()
            standalone = self._standalone_settings or settings
            saved = SavedSettings(settings, standalone, self._detected_step_limit)
        return {SETTINGS_KEY: saved.to_state()} | state

    def restore(self, state: State) -> None:
        """Restore the curriculum from a result of `state()`.

        An override must validate its entries, call this method, and only then assign
        attributes, so that an invalid state changes nothing.

        Args:
            state: The saved state.

        Raises:
            ValueError: If `state` was saved by another method or with incompatible settings.
        """
        self._check_method(state)
        rng = restore_rng(state["rng"])
        if self.is_bound:
            saved = self._check_settings(state)
            if saved.detected_step_limit and not self._detected_step_limit:
                self.space.set_step_limit(saved.detected_step_limit)
                self._detected_step_limit = saved.detected_step_limit
            self._loaded_settings = saved if self._environment is None else None
        self.rng = rng

    def _check_method(self, state: State) -> None:
        if str(state["method"]) != self.method:
            raise ValueError(f"saved by {state['method']}, which {type(self).__name__} cannot load")

    def _check_settings(self, state: State) -> SavedSettings:
        is_attached = self._environment is not None
        return check_saved_state(state, self.space, self._get_settings(), is_attached)

    def _get_settings(self) -> Settings:
        return self.space.get_settings() | (self._environment or {})

    @property
    def is_bound(self) -> bool:
        """Whether the curriculum has a problem space."""
        return self._space is not None

    @property
    def space(self) -> ProblemSpace:
        """The problem space. Raises ValueError if none is bound."""
        return self._space or self.check_bound()

    def check_bound(self) -> ProblemSpace:
        """Return the problem space, or raise ValueError if none is bound."""
        if self._space is None:
            raise ValueError(
                f"this {type(self).__name__} has no problem space yet: "
                "pass space=, or put it in a CurriculumWrapper first"
            )
        return self._space

    def bind(self, space: ProblemSpace) -> None:
        """Bind the curriculum to `space`. A subclass creates its space-dependent state here.

        Args:
            space: The problem space to sample from.

        Raises:
            ValueError: If `space` is not a valid `ProblemSpace`.
        """
        self._space = validate_space(space)
        self._space_revision = space._revision

    def attach_environment(self, environment: EnvSettings) -> None:
        """Make the space inherit an environment's settings, and `bind` again if any changes.

        Raises:
            ValueError: If the environment conflicts with a setting of the space, with an
                environment that was attached earlier, or with a state that was loaded earlier.
        """
        space = self.space
        resolved = space.resolve_settings(environment)
        identity = resolved.get_environment_identity(environment)
        if self._environment is None:
            with roll_back_on_error(self, space):
                self._attach_first_environment(resolved, identity)
            return
        settings = resolved.get_settings() | identity
        settings.pop(KEYWORDS_SETTING, None)  # workers may differ in one, such as their index
        if differences := describe_differences(
            self._get_settings(), settings, "the first", "this one"
        ):
            raise ValueError(
                f"the environments of one curriculum must have equal settings: {differences}"
            )

    def _attach_first_environment(self, resolved: ProblemSpace, identity: Settings) -> None:
        space, loaded, standalone = self.space, self._loaded_settings, self._get_settings()
        is_stale = resolved is not space or space._revision != self._space_revision
        has_state = is_stale and (loaded is not None or self.stats().get("episodes"))
        state = convert_to_arrays(self.state()) if has_state else None
        if resolved is not space and not space._is_attached:
            # In place, since its owner may hold a reference. A second environment gets the copy.
            space.__dict__ = vars(resolved) | {"_revision": space._revision + 1}
            resolved = space
        resolved._is_attached = True
        self._environment, self._standalone_settings = identity, standalone
        if is_stale:
            self.bind(resolved)
            if self._detected_step_limit:
                resolved.set_step_limit(self._detected_step_limit)
        if state is not None:
            self.load_state(state, transfer=loaded is not None and not loaded.effective)
        elif loaded is not None:
            self._check_settings({SETTINGS_KEY: loaded.to_state()})
        self._loaded_settings = None

    def check_process(self) -> None:
        """Raise RuntimeError if this unshared curriculum was copied to a worker process."""
        if os.getpid() != self._process and not self.is_shared and is_worker():
            raise RuntimeError(
                f"this {type(self).__name__} was copied into a worker process, where its updates "
                f"would not reach the other processes. {SHARING_HINT}"
            )


@contextmanager
def roll_back_on_error(*objects: object) -> Iterator[None]:
    """Undo assignments to the attributes of `objects` if the block raises."""
    snapshots = [dict(vars(instance)) for instance in objects]
    try:
        yield
    except BaseException:
        for instance, snapshot in zip(objects, snapshots, strict=True):
            instance.__dict__ = snapshot
        raise


def is_worker() -> bool:
    """Return whether this process was started by multiprocessing or by Ray."""
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE:
        return True
    return multiprocessing.parent_process() is not None


def validate_space(space: Any) -> ProblemSpace:
    """Return `space`, or raise SettingError if it is not a `ProblemSpace`."""
    if not isinstance(space, ProblemSpace):
        raise validation.SettingError(f"space must be a ProblemSpace, got {space!r}", "space")
    return space
