"""Summary metrics of a set of problems, for `stats()`."""

import numpy as np

from gym_atlas.wrappers.records import NOT_PLANNED, Draws
from gym_atlas.wrappers.spaces import AtlasSpace, ProblemSpace

_MAX_SAMPLE_SIZE = 1000


def summarise_draws(draws: Draws, space: ProblemSpace) -> dict[str, float]:
    """Return metrics with the same keys at any size. `describe` gets a strided sample."""
    problems, metadata = draws.take(np.arange(0, draws.size, draws.size // _MAX_SAMPLE_SIZE + 1))
    metrics = {"size": draws.size} | space.describe(problems)
    if isinstance(space, AtlasSpace):
        lengths = metadata["plan_length"]
        is_unplanned = lengths == NOT_PLANNED
        lengths[is_unplanned] = space.plan_problems(problems[is_unplanned])[0]
        metrics["solvable"] = float((lengths >= 0).sum() / max(len(lengths), 1))
    metrics["generation"] = float(draws.tickets["generation"].sum() / max(draws.size, 1))
    _, *counts = np.bincount(
        draws.tickets["edits"].ravel(), minlength=len(space.edits) + 1
    ).tolist()
    return metrics | {
        f"edits/{name}": count for name, count in zip(space.edits, counts, strict=True)
    }
