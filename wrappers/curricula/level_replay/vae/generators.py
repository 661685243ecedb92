"""DRED's problem generators: VAE interpolation and edits. Both keep an existing task."""

from dataclasses import replace

import numpy as np

from gym_atlas.cave import are_caves
from gym_atlas.edits.mutation import Edit, mark_accepting_at_reset
from gym_atlas.engine.sources import SamplerScratch
from gym_atlas.levels.tiles import UNSEEN
from gym_atlas.wrappers.curricula.level_replay.vae.level_vae import LevelVAE
from gym_atlas.wrappers.records import Draws
from gym_atlas.wrappers.spaces import AtlasSpace, EditSettings
from gym_atlas.wrappers.spaces.atlas import EDITS, to_problem_batch

LEVEL_EDITS = EDITS[: Edit.REMOVE_ROOMS] + EDITS[Edit.ADD_WALL - 1 : Edit.LOCK_DOOR]
_FRACTIONS = np.linspace(0, 1, 6)  # interpolation points between two originals


class InterpolationGenerator:
    """Interpolates between pairs of originals. Each level gets the nearer original's task."""

    def __init__(self, space: AtlasSpace, originals: Draws, vae: LevelVAE) -> None:
        self.space, self.originals, self.vae = space, originals, vae
        self._level_indices = vae.get_level_indices(
            problem.level for problem in space.unpack(originals.problems)
        )
        self._scratch = SamplerScratch.create_empty(space.limits, space.rules)

    def generate_draws(self, n: int, rng: np.random.Generator) -> Draws:
        """Return about `n` problems: six per pair, except those that accept at reset."""
        pair_count, size = -(-n // len(_FRACTIONS)), self.originals.size
        first_indices = rng.integers(size, size=pair_count)
        second_indices = (first_indices + rng.integers(1, max(size, 2), size=pair_count)) % size
        first_indices, second_indices = (
            first_indices.repeat(len(_FRACTIONS)),
            second_indices.repeat(len(_FRACTIONS)),
        )
        fractions = np.tile(_FRACTIONS, pair_count)
        grids, headers = self.vae.interpolate_levels(
            self._level_indices[first_indices], self._level_indices[second_indices], fractions, rng
        )

        parents = self.originals.take(np.where(fractions < 1 / 2, first_indices, second_indices))
        problems = parents.problems.copy()
        problems["grids"], problems["headers"] = UNSEEN, headers
        problems["grids"][:, : grids.shape[1], : grids.shape[2]] = grids
        accepts_at_reset = np.empty(len(problems), np.bool_)
        mark_accepting_at_reset(
            to_problem_batch(problems), self.space.rules, self._scratch, accepts_at_reset
        )
        draws = self.space.create_child_draws(
            parents, problems, np.zeros((len(problems), 0), np.uint8)
        )
        return draws.take(np.flatnonzero(~accepts_at_reset))


def edit_levels(
    space: AtlasSpace, parents: Draws, edits: EditSettings, rng: np.random.Generator
) -> Draws:
    """Return a child of each parent. By default, only the level is edited."""
    is_cave = are_caves(to_problem_batch(parents.problems))
    is_default = edits.names is None and not space.has_custom_mutate
    non_cave_edits = replace(edits, names=LEVEL_EDITS) if is_default else edits
    children = [space.no_draws()]
    for mask, group_edits in (is_cave, edits), (~is_cave, non_cave_edits):
        if mask.any():
            group = parents.take(np.flatnonzero(mask))
            children.append(
                space.create_child_draws(
                    group, *space.edit_problems(group.problems, group_edits, rng)
                )
            )
    return Draws.join(*children)
