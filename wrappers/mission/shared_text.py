"""A `Text` space that an `AsyncVectorEnv` can pass through shared memory.

`AsyncVectorEnv` reads its shared memory once, before anything is written, and copies the result at
each step. That works for array views but not for strings, so this space returns a lazy view.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gymnasium.spaces import Text
from gymnasium.vector.utils import read_from_shared_memory


class SharedText(Text):
    """A `Text` space that is read lazily from shared memory."""


class _SharedTextView(Sequence[str]):
    """A live view of the sub-environments' strings. A deep copy is a plain tuple."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read

    def __len__(self) -> int:
        return len(self._read())

    def __getitem__(self, index: Any) -> Any:
        return self._read()[index]

    def __deepcopy__(self, memo: object) -> Any:
        return self._read()


@read_from_shared_memory.register(SharedText)
def _create_shared_text_view(space: SharedText, shared_memory: Any, n: int = 1) -> _SharedTextView:
    return _SharedTextView(partial(read_from_shared_memory.dispatch(Text), space, shared_memory, n))
