"""The paper's main result: on independently sampled problems, learning requires a curriculum.

    python benchmarks/experiments/headline.py runs/headline PATH/TO/03-hand-designed [RUN ...]

Each run that is not yet in the output directory trains for ten minutes on one core. The script then
prints the solve rates, and plots the learning curves of all finished runs.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.plots import training_runs
from gym_atlas.baselines.ppo.update import PPOConfig
from gym_atlas.baselines.training.logs import EVALUATIONS_FILE, read_rows
from gym_atlas.baselines.training.loop import train
from gym_atlas.wrappers.spaces.atlas import DEFAULT_EDITS

TRAIN_SETTINGS = {
    "sampler": "independent",
    "reward": "final",
    "minutes": 10,
    "threads": 1,
    "envs": 1024,
    "max_episode_steps": 128,
    "agent": AgentConfig(width=256, head_width=128, memory=64),
    "ppo": PPOConfig(minibatches=8),
}
EDITS = {"edits": [name for name in DEFAULT_EDITS if name != "keep_locked"]}
NO_PLANNER = {"score": "max_mc", "screen": False, "solved_only": True}
# Without edits, learning depends on finding the few solvable problems. Robust PLR does so cheaply.
ROBUST_PLR_SETTINGS = {
    "capacity": 4000,
    "robust": True,
    "replay": 0.25,
    "warm_up": 20_000,
    "temperature": 1.2,
    "staleness": 0.1,
}
RUNS = {
    "none": ("none", {}, 0),
    "PLR": ("replay", NO_PLANNER | ROBUST_PLR_SETTINGS, 0),
    "ACCEL": ("mutation", EDITS | NO_PLANNER, 0),
    "ACCEL-0": ("mutation", EDITS | NO_PLANNER | {"from_scratch": True}, 0),
    **{f"Mutation-{seed}": ("mutation", EDITS, seed) for seed in range(3)},
}


def train_and_evaluate(name, run_directory, problems):
    curriculum, settings, seed = RUNS[name]
    curriculum_options = {"curriculum": curriculum, "curriculum_settings": settings}
    agent = train(TrainConfig(run_directory, seed, **curriculum_options, **TRAIN_SETTINGS))
    (run_directory / "result.json").write_text(
        json.dumps(asdict(evaluate(Policy(agent), problems)))
    )


def main(output_directory, problems, *names):
    output_directory, logs = Path(output_directory), {}
    for name in names or RUNS:
        if not (output_directory / name).exists():
            train_and_evaluate(name, output_directory / name, problems)

    for name in RUNS:
        if (file := output_directory / name / "result.json").exists():
            result, logs[name] = (
                json.loads(file.read_text()),
                read_rows(file.with_name(EVALUATIONS_FILE)),
            )
            low, high = result["mean_interval"]
            steps, rates = (
                logs[name][-1]["steps"],
                f"{result['mean']:.3f} ({low:.2f} to {high:.2f})",
            )
            print(f"{name:12} {steps / 1e6:.0f}M steps  mean {rates}  IQM {result['iqm']:.3f}")
    training_runs.save_figure(
        training_runs.plot_learning_curves(logs), output_directory / "learning.png"
    )
    if "ACCEL-0" in logs:
        growth = training_runs.plot_curriculum_growth({"ACCEL-0": logs["ACCEL-0"]})
        training_runs.save_figure(growth, output_directory / "growth.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
