"""The reference agent's speed."""

import numpy as np
import pytest

from gym_atlas import load_problems
from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.checkpoints import load_agent
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.training.trainer import Trainer


@pytest.mark.parametrize("threads", [1, 2])
def test_training(record_metric, threads):
    trainer = Trainer(TrainConfig(threads=threads))
    # The first iterations are skipped, since a trained agent ends more episodes.
    rows = [trainer.run_iteration() for _ in range(48)][32:]
    target = {"at_least": 120_000} if threads == 2 else {}
    name = f"training, {threads} thread{'s' * (threads > 1)}"
    record_metric(name, [row["steps_per_second"] for row in rows], "steps/s", **target)
    env_fraction = np.average([row["share_in_envs"] for row in rows])
    record_metric(f"{name}: environment and curriculum", [100 * env_fraction], "%", at_most=15)


def test_evaluation(record_rate):
    policy, problems = Policy(load_agent()), load_problems("cvar")
    target = {"unit": "problems/s", "at_least": 10_000 / 60, "rounds": 2}
    record_rate("evaluation", lambda: evaluate(policy, problems, 1), work=len(problems), **target)
