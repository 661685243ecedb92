"""ACCEL (Parker-Holder et al., 2022): replay, with candidates made by editing the best problems."""

from typing import Any, ClassVar, Self

from gym_atlas.wrappers.curricula.level_replay.plr import PLR
from gym_atlas.wrappers.curricula.level_replay.settings import merge_preset
from gym_atlas.wrappers.spaces import ProblemSpace
from gym_atlas.wrappers.spaces.atlas import PAPER_EDITS

_PAPER_EDIT_SETTINGS = {
    "edits": PAPER_EDITS,
    "edits_per_child": (7, 10),
    "max_rooms": 6,
    "max_states": 6,
    "solved_parents": False,
    "hindsight": 2 / 13,  # two of the thirteen edits that a child may start with
    "hindsight_edits": ("preceding", "succeeding"),
    "edit_relabeled": True,
}


class ACCEL(PLR):
    """`PLR` with `mutation=0.75` by default. With `from_scratch=True` it is ACCEL-0.

    It takes the same arguments as `PLR`.
    """

    defaults: ClassVar[dict[str, Any]] = {"mutation": 0.75}

    @classmethod
    def paper(cls, space: ProblemSpace | None = None, **changes: Any) -> Self:
        """Create an ACCEL, or with `from_scratch=True` an ACCEL-0, with the ATLAS paper's settings.

        Args:
            space: The problem space. If None, the wrapper binds its environment's.
            **changes: Constructor arguments that override the preset.

        Returns:
            The curriculum.
        """
        # In the paper, a batch is replayed with this probability and then mutated, or else is new.
        replay_probability = 0.99 if changes.get("from_scratch") else 0.9
        fractions = {
            "replay": replay_probability / (1 + replay_probability),
            "mutation": replay_probability,
        }
        return super().paper(space, **merge_preset(_PAPER_EDIT_SETTINGS | fractions, changes))
