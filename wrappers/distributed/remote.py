"""A proxy for a curriculum in another process, independent of the transport.

A `RequestHandler` holds the curriculum, and any number of `RemoteCurriculum` proxies call it. A
transport carries bytes from a proxy's `_exchange` to `handle_request` and back, one call at a time.
"""

# mypy: disable-error-code="no-any-return"

import io
import pickle
import traceback
from abc import abstractmethod
from collections.abc import Callable
from functools import cache, cached_property, partial
from operator import attrgetter, methodcaller
from typing import Any, Self

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from gym_atlas.storage.states import State
from gym_atlas.utils import validation
from gym_atlas.wrappers.curricula.base import Curriculum, validate_space
from gym_atlas.wrappers.records import Draws, Episodes
from gym_atlas.wrappers.spaces import ProblemSpace
from gym_atlas.wrappers.spaces.environment import EnvSettings


class RequestHandler:
    """Runs the functions that proxies send on the curriculum."""

    def __init__(self, curriculum: Curriculum) -> None:
        self.curriculum = curriculum

    def handle_request(self, request: bytes) -> bytes:
        """Return the pickled `(result, error)`. Pickled here: the result may view the buffer."""
        try:
            return serialise_object((pickle.loads(request)(self.curriculum), None))
        except Exception as error:
            return serialise_object((None, _make_error_picklable(error)))


class RemoteCurriculum(Curriculum):
    """A picklable proxy for a curriculum in another process. Subclasses implement the transport.

    Calls are synchronous, so an update through one copy of the proxy is visible to all others.

    Args:
        curriculum: The curriculum to share.

    Raises:
        ValueError: If `curriculum` is not a `Curriculum`, or is already shared.
    """

    is_shared = True

    def __init__(self, curriculum: Curriculum) -> None:
        if not isinstance(curriculum, Curriculum) or curriculum.is_shared:
            raise ValueError(
                f"expected a Curriculum that is not shared yet, such as PLR(), got {curriculum!r}"
            )
        super().__init__()

    @abstractmethod
    def _exchange(self, request: bytes) -> bytes:
        """Send `request` and return the handler's response, or raise ConnectionError."""

    @abstractmethod
    def close(self) -> None:
        """Stop serving the curriculum. On a copy of the original object, this does nothing."""

    def apply[Result](self, function: Callable[[Any], Result]) -> Result:
        """Run `function(curriculum)` on the underlying curriculum, with exclusive access.

        Returns:
            A copy of the result. An exception in `function` is raised here.

        Raises:
            ConnectionError: If the curriculum cannot be reached.
        """
        result: Result
        result, error = pickle.loads(self._exchange(serialise_object(function)))
        if error is not None:
            raise error
        return result

    def sample(self, n: int) -> Draws:
        return self.apply(methodcaller("sample", n))

    def propose(self, n: int) -> Draws:
        return self.apply(methodcaller("propose", n))

    def update(self, episodes: Episodes) -> None:
        self.apply(methodcaller("update", episodes))

    def stats(self) -> dict[str, float]:
        return self.apply(methodcaller("stats"))

    def problems(self) -> Any:
        """Return the underlying curriculum's problems, the best first."""
        return self.apply(methodcaller("problems"))

    def seed(self, seed: int) -> None:
        self.apply(methodcaller("seed", validation.validate_seed(seed)))

    def set_step_limit(self, step_limit: int) -> None:
        self.apply(methodcaller("set_step_limit", step_limit))
        self._space = None  # the cached copy may be out of date

    def replan_problems(self) -> None:
        self.apply(methodcaller("replan_problems"))

    def state(self) -> State:
        return self.apply(methodcaller("state"))

    def restore(self, state: State) -> None:
        self.apply(methodcaller("restore", state))
        self._space = None

    def get_validated_state(self) -> State:
        return self.apply(methodcaller("get_validated_state"))

    def load_state(self, state: State, *, transfer: bool = False) -> None:
        self.apply(methodcaller("load_state", state, transfer=transfer))
        self._space = None

    def attach_environment(self, environment: EnvSettings) -> None:
        self.apply(methodcaller("attach_environment", environment))
        self._space = None

    @cached_property
    def needs(self) -> frozenset[str]:  # type: ignore[override]
        self.check_bound()
        return self.apply(attrgetter("needs"))

    @property
    def is_bound(self) -> bool:
        return self._space is not None or self.apply(attrgetter("is_bound"))

    def check_bound(self) -> ProblemSpace:
        if self._space is None:
            self._space = self.apply(methodcaller("check_bound"))
        return self._space

    def bind(self, space: ProblemSpace) -> None:
        """Bind `space` unless the curriculum has one. Among concurrent workers, the first wins."""
        self.apply(partial(_bind_if_unbound, validate_space(space)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        # A space can be large, and Gymnasium copies its wrappers' arguments for every `spec`.
        return vars(self) | {"_space": None}


def serialise_object(content: Any) -> bytes:
    """Pickle `content`. Code that cannot be imported, such as a user's score, goes by value."""
    file = io.BytesIO()
    _Pickler(file).dump(content)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Caches structured dtypes, since NumPy and Numba are slow on each new dtype object."""

    def reducer_override(self, content: Any) -> Any:
        if isinstance(content, np.dtype) and content.names:
            return _unpickle_dtype, (_pickle_dtype(content, content.isalignedstruct),)
        return super().reducer_override(content)


@cache
def _pickle_dtype(dtype: np.dtype, is_aligned: bool) -> bytes:  # equality ignores alignment
    return pickle.dumps(dtype)


@cache
def _unpickle_dtype(content: bytes) -> Any:
    return pickle.loads(content)


def _bind_if_unbound(space: ProblemSpace, curriculum: Curriculum) -> None:
    if not curriculum.is_bound:
        curriculum.bind(space)


def _make_error_picklable(error: Exception) -> Exception:
    """Return a copy of an error that survives pickling, with its traceback as a note."""
    try:
        error_copy: Exception = pickle.loads(serialise_object(error))
    except Exception:
        error_copy = RuntimeError(f"{type(error).__name__}: {error}")
    error_copy.add_note(
        "In the shared curriculum:\n" + "".join(traceback.format_tb(error.__traceback__))
    )
    return error_copy
