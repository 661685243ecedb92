"""Mock learners for the tests of self-paced curricula."""

import numpy as np

from gym_atlas.wrappers.records import Episodes

EPISODE_LENGTH = 200  # steps


def report_returns(curriculum, draws, returns):
    returns = np.broadcast_to(returns, draws.size)
    curriculum.update(Episodes(draws, returns, np.full(draws.size, EPISODE_LENGTH)))


def run_rounds(curriculum, returns_of, rounds, size=30):
    for _ in range(rounds):
        draws = curriculum.sample(size)
        report_returns(curriculum, draws, returns_of(draws.problems))


class SpreadingLearner:
    """Succeeds near the origin of a plane, and later near any context with repeated successes."""

    def __init__(self):
        axis = np.arange(-10, 10.1, 0.5)
        self.cells = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
        self.practice = np.where(np.linalg.norm(self.cells, axis=1) < 3, np.inf, 0)

    def succeeds(self, contexts):
        return self.practice[np.rint(2 * contexts + 20).astype(int) @ [41, 1]] >= 3

    def __call__(self, contexts):
        successes = self.succeeds(contexts)
        squared_distances = np.square(self.cells[:, None] - contexts[successes]).sum(axis=-1)
        self.practice += (squared_distances < 1).sum(axis=1)
        return 8.0 * successes
