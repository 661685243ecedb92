"""Checks that the `paper` preset learns, on problems and rollouts small enough for a CPU.

    python benchmarks/experiments/paper.py

The network, the learning rate, the epochs and the loss are the preset's. There is no curriculum.
"""

import time
from dataclasses import replace

from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.presets import PRESETS
from gym_atlas.baselines.training.trainer import Trainer

PAPER = PRESETS["paper"]
CONFIG = replace(
    PAPER,
    steps=307_200,
    curriculum="none",
    curriculum_settings="{}",
    sampler="reachable",
    env_settings='{"rooms": 1, "task_length": 1}',
    max_episode_steps=32,
    envs=64,
    rollout_steps=32,
    ppo=replace(PAPER.ppo, minibatches=4),
    threads=1,
)
NUM_EVALUATIONS = 5


def main():
    trainer, test_envs = Trainer(CONFIG), replace(CONFIG, envs=1000).make_envs().unwrapped
    test_envs.reset(seed=10**6)
    seconds = 0.0
    for evaluation in range(NUM_EVALUATIONS + 1):
        seconds -= time.process_time()
        while trainer.progress < evaluation / NUM_EVALUATIONS:
            trainer.run_iteration()
        seconds += time.process_time()
        limit = {"max_episode_steps": CONFIG.max_episode_steps}
        result = evaluate(Policy(trainer.agent), test_envs.problems, 1, cvar=None, **limit)
        solve_rate = "{:.3f} ({:.2f} to {:.2f})".format(result.mean, *result.mean_interval)
        print(f"{trainer.steps:7,} steps: {solve_rate}", flush=True)
    print(f"{trainer.steps / seconds:,.0f} steps a second of processor time")


if __name__ == "__main__":
    main()
