"""The driver for `PointMassVectorEnv`."""

from typing import Any

from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.drivers.masked import MaskedDriver
from gym_atlas.wrappers.spaces import ContextSpace, ProblemSpace


class PointMassDriver(MaskedDriver):
    """Passes the contexts of all masked sub-environments in one reset."""

    def _check_vector(self, base_env: Any, space: ProblemSpace) -> None:
        if not isinstance(space, ContextSpace):
            raise ValueError(
                f"this native vector plays a ContextSpace, not a {type(space).__name__}: "
                "use gym.make_vec(..., vectorization_mode='sync')"
            )

    def _reset_with_problems(
        self,
        problems: Array,
        env_indices: Array,
        seeds_by_index: dict[int, int],
        options: dict[str, Any],
    ) -> tuple[Any, dict[str, Any]]:
        seeds = (
            [seeds_by_index.get(env_index) for env_index in range(self.size)]
            if seeds_by_index
            else None
        )
        options = options | {"reset_mask": self._make_mask(env_indices), "contexts": problems}
        return self.env.reset(seed=seeds, options=options)  # type: ignore[no-any-return]
