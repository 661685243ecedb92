"""The space of contexts: real vectors of environment parameters, such as gravity."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from gym_atlas.contexts import ContextBox
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.records import Draws
from gym_atlas.wrappers.spaces.base import ProblemSpace
from gym_atlas.wrappers.spaces.environment import EnvSettings, Settings

_MUTATION_STD = 0.05  # as a fraction of each axis's range


class ContextSpace(ContextBox, ProblemSpace):
    """A box of contexts. A problem is a float64 vector with one element per axis.

    If the box lies within the environment's `context_box` and there is no setter, unspecified
    `names`, `initial` and `target` are inherited from it. A distribution located outside this space
    is not inherited. A distribution that is neither specified nor inherited is uniform.

    >>> space = ContextSpace([2, 0.5], [12, 2], names=["gravity", "mass"])
    >>> space.clip_points([[0, 1]]).tolist()
    [[2.0, 1.0]]

    Args:
        low, high: The inclusive bounds, of shape `(dimension,)`. Scalars define one axis.
        initial: The distribution of easy contexts, where some methods start. None is uniform.
        target: The distribution of the contexts to be mastered. None is uniform. Like `initial`,
            it is any object with `sample(n, rng)` and `log_density(points)`.
        setter: `setter(env, context)` is called with the unwrapped environment before each
            reset. Without one, `reset` receives `options={"context": context}`.
        names: The name of each axis, for `stats()` and plots.

    Raises:
        ValueError: If the bounds are invalid, or `setter` is not callable.
    """

    def __init__(
        self,
        low: Any,
        high: Any,
        *,
        initial: Any = ...,
        target: Any = ...,
        setter: Callable[[Any, Array], object] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        arguments = {"initial": initial, "target": target, "names": ... if names is None else names}
        explicit = {name: value for name, value in arguments.items() if value is not ...}
        super().__init__(low, high, **explicit)
        if setter is not None and not callable(setter):
            raise ValueError(f"setter must be a function of (env, context), got {setter!r}")
        self.setter = setter
        self._inherited_names = arguments.keys() - explicit.keys()

    @classmethod
    def from_box(cls, box: ContextBox) -> "ContextSpace":
        """Create a space from a `ContextBox`.

        Args:
            box: An environment's `context_box`.

        Returns:
            A space with the box's bounds, distributions and axis names.
        """
        return cls(box.low, box.high, initial=box.initial, target=box.target, names=box.names)

    def get_settings(self) -> Settings:
        return super().get_settings() | {"low": self.low.tolist(), "high": self.high.tolist()}

    def resolve_settings(self, environment: EnvSettings) -> Self:
        box = environment.context_box
        if box is None or self.setter is not None or box.dimension != self.dimension:
            return self
        if not box.contains_points(np.stack([self.low, self.high])).all():
            return self  # a wrapper may translate the contexts; otherwise the driver raises
        changes = {}
        for name in self._inherited_names:
            value = getattr(box, name)
            location = getattr(value, "location", None)
            is_outside = (
                location is not None
                and (self.clip_points(location) != box.clip_points(location)).any()
            )
            if not is_outside and value is not getattr(self, name):
                changes[name] = value
        if not changes:
            return self
        space = copy.copy(self)
        vars(space).update(changes)
        return space

    def find_transferable(self, problems: Array) -> Array:
        return self.contains_points(super().checked(problems))

    def draws_of(self, points: Any) -> Draws:
        """Create `Draws` from contexts, clipped to the box. Equal contexts have equal ids.

        Args:
            points: The contexts, of shape `(n, dimension)`.

        Returns:
            One draw per context.

        Raises:
            ValueError: If `points` has another shape, or contains NaN.
        """
        rows = np.asarray(points, np.float64)
        if rows.shape[1:] != self.low.shape or np.isnan(rows).any():
            raise ValueError(f"expected contexts of shape (n, {self.dimension}), got {rows!r}")
        contexts = np.ascontiguousarray(self.clip_points(rows))
        return Draws.of(contexts, self.compute_ids(contexts))

    def mutate(self, problems: Array, rng: np.random.Generator) -> Array:
        return self.clip_points(rng.normal(problems, _MUTATION_STD * (self.high - self.low)))

    def reset_arguments(self, problem: Any) -> dict[str, Any]:
        return {"options": {"context": problem}}

    def describe(self, problems: Array) -> dict[str, float]:
        """Compute the mean and standard deviation of each axis.

        Args:
            problems: The contexts, of shape `(n, dimension)`.

        Returns:
            `NAME/mean` and `NAME/std` for each axis. They are zero for an empty batch.
        """
        rows = problems if len(problems) else np.zeros((1, self.dimension))
        return {
            f"{name}/{statistic}": float(value)
            for name, axis in zip(self.names, rows.T, strict=True)
            for statistic, value in (("mean", axis.mean()), ("std", axis.std()))
        }

    def checked(self, problems: Any) -> Array:
        contexts = super().checked(problems)
        return self.validate_contexts(contexts, len(contexts))
