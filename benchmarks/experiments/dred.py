"""Compare six curricula on the caves, with one trainer and equal step budgets, for three seeds.

    python benchmarks/experiments/dred.py runs/dred [RUN ...]

Each run that has no result yet trains on one core, and then the table is printed. A RUN is a
method, or a method and a seed such as vae-dred-0; the default is all of them, seed 0 first. Several
processes can share the output directory. An interrupted run restarts from the beginning.

Every environment step counts toward the budget, including those of score-only episodes. The
table's last column is the fraction of steps that were trained on.
"""

import argparse
import fcntl
import json
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from gym_atlas import load_problems
from gym_atlas.baselines import checkpoints
from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.diagnostics import sample_training_problems
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.presets import PRESETS
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.planner import Planner
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.storage.files import write_atomically
from gym_atlas.wrappers.curricula import LevelVAE
from gym_atlas.wrappers.scores import L1ValueLoss, PositiveValueLoss

STEPS, SEEDS = 4_500_000, range(3)
CAVE_PRESET = PRESETS["cave"]
BASE_CONFIG = replace(CAVE_PRESET, envs=512, ppo=replace(CAVE_PRESET.ppo, minibatches=4), threads=1)

L1_SCORE, POSITIVE_SCORE = (
    score(BASE_CONFIG.ppo.discount, BASE_CONFIG.ppo.gae_lambda)
    for score in (L1ValueLoss, PositiveValueLoss)
)
PLR_SETTINGS = {
    "score": L1_SCORE,
    "temperature": 1.0,
    "replay": 0.95,
    "warm_up": 512,
    "screen": False,
}
ACCEL_SETTINGS = {
    "score": POSITIVE_SCORE,
    "temperature": 1.0,
    "capacity": 4000,
    "edits_per_child": 5,
}
METHODS = {  # the curriculum, its settings and the environment's caves
    "uniform": ("none", {}, "training"),
    "vae-dred": ("dred", {}, "training"),
    "plr": ("replay", PLR_SETTINGS, "training"),
    "el-dred": ("dred", {"generator": "edits"}, "training"),
    "random": ("none", {}, "random"),
    "accel": ("mutation", ACCEL_SETTINGS | {"robust": True, "from_scratch": True}, "random"),
}

COLUMNS = ("Test return", "Edge return", "Hardcore solved", "GenGap", "ShiftGap", "Trained on")
PUBLISHED = {  # Garcin et al., 2024: means of five runs, on caves from other templates
    "uniform": (0.67, 0.32, 0.13, 0.25, 0.00),
    "vae-dred": (0.82, 0.74, 0.46, 0.09, 0.00),
    "plr": (0.68, 0.35, 0.10, 0.24, -0.07),
    "el-dred": (0.77, 0.67, 0.34, 0.14, -0.08),
    "random": (0.38, 0.37, 0.16, 0.00, 0.16),
    "accel": (0.29, 0.25, 0.06, -0.02, 0.66),
}


def train(curriculum, settings, caves, seed, steps, base_config=BASE_CONFIG):
    """Train for `steps`, and return the trainer and the fraction of steps that were trained on."""

    class Config(TrainConfig):  # JSON cannot hold a score or a VAE
        def settings(self, name):
            return settings if name == "curriculum_settings" else {"caves": caves}

    trainer = Trainer(
        Config(**vars(replace(base_config, curriculum=curriculum, seed=seed, steps=steps)))
    )
    collect, fractions = trainer.collector.collect_rollout, []

    def collect_and_count(length):
        rollout = collect(length)
        fractions.append(rollout.is_trained_on.float().mean().item())
        return rollout

    trainer.collector.collect_rollout = collect_and_count
    while trainer.progress < 1:
        trainer.run_iteration()
    return trainer, float(np.mean(fractions))


def train_and_evaluate(output_directory, method, seed, steps):
    curriculum, settings, caves = METHODS[method]
    if method == "vae-dred":
        settings = settings | {"vae": load_or_fit_vae(output_directory)}
    started = time.process_time()
    trainer, fraction = train(curriculum, settings, caves, seed, steps)
    checkpoints.save_agent(trainer.agent, output_directory / f"{method}-{seed}.npz")

    def evaluate_on(problems, episodes):
        return evaluate(Policy(trainer.agent, seed), problems, episodes, cvar=None)

    training, test = (
        evaluate_on("cave/training", 4).mean_return,
        evaluate_on("cave/test", 1).mean_return,
    )
    shifted = evaluate_on(sample_training_problems(trainer.envs.curriculum), 1).mean_return
    edge, hardcore = evaluate_on("cave/edge", 4).mean_return, evaluate_on("cave/hardcore", 2).mean
    metrics = test, edge, hardcore, training - test, shifted - training, fraction
    return dict(zip(COLUMNS, metrics, strict=True)) | {
        "steps": trainer.steps,
        "budget": steps,
        "cpu_seconds": time.process_time() - started,
        "curriculum": trainer.envs.stats(),
    }


def load_or_fit_vae(output_directory):
    """Load the VAE that all seeds share, after fitting it if the directory has none."""
    with acquire_lock(output_directory / "vae.lock", wait=True):
        if not (output_directory / "vae.npz").exists():
            LevelVAE.fit(load_problems("cave/training")).save(output_directory / "vae.npz")
    return LevelVAE.load(output_directory / "vae.npz")


def describe_vae(vae, pairs=2000):
    """Print the solvability, plan lengths and novelty of unfiltered VAE levels."""
    rng, fractions = np.random.default_rng(0), np.linspace(0, 1, 6)
    originals = ProblemBatch.pack(load_problems("cave/training"))
    endpoints = np.array([rng.choice(len(vae.levels), 2, replace=False) for _ in range(pairs)])
    planner = Planner(Limits(15, 2, 1, 1))

    def print_row(name, batch):
        lengths = planner.lengths(batch.resize_to(planner.limits))
        distances = [(originals.grids != grid).sum((1, 2)).min() for grid in batch.grids]
        plans = np.percentile(lengths[lengths > 0], [10, 50, 90]).round()
        print(f"| {name} | {np.mean(lengths > 0):.3f} | {plans} | {np.median(distances):.0f} |")

    print("| Levels | Solvable | Plan: 10th, 50th, 90th percentile | Cells off an original |")
    print("|---" * 4 + "|")
    print_row("originals", originals)
    for fraction in fractions:
        grids, headers = vae.interpolate_levels(*endpoints.T, np.full(pairs, fraction), rng)
        tasks = originals.take(np.zeros(pairs, np.int64))
        print_row(f"{fraction:.1f} of the way", tasks._replace(grids=grids, headers=headers))


@contextmanager
def acquire_lock(path, wait=False):
    """Yield whether the file lock was acquired. It is released even if the process is killed."""
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
        else:
            yield True


def print_table(output_directory):
    print("Mean (each seed), and the published value in square brackets.\n")
    print("| Method | " + " | ".join(COLUMNS) + " |\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for method, published in PUBLISHED.items():
        results = [
            json.loads(file.read_text())
            for file in sorted(output_directory.glob(f"{method}-*.json"))
        ]
        cells = []
        for column, published_value in zip(COLUMNS, (*published, None), strict=True):
            metrics = [result[column] for result in results]
            per_seed = " ".join(f"{metric:.3f}" for metric in metrics)
            cell = f"{np.mean(metrics):.3f} ({per_seed})" if metrics else "-"
            cells.append(cell if published_value is None else f"{cell} [{published_value:.2f}]")
        print(f"| {method} | " + " | ".join(cells) + " |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("runs", nargs="*", metavar="RUN")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--table", action="store_true", help="print the table without training")
    parser.add_argument("--vae", action="store_true", help="only measure the VAE's levels")
    options = parser.parse_args()
    runs = {f"{method}-{seed}": (method, seed) for seed in SEEDS for method in METHODS}
    if unknown := set(options.runs) - {*runs, *METHODS}:
        parser.error(f"unknown runs {sorted(unknown)}: the methods are {', '.join(METHODS)}")
    output_directory = options.out
    output_directory.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    if options.vae:
        return describe_vae(load_or_fit_vae(output_directory))

    budgets = {json.loads(file.read_text())["budget"] for file in output_directory.glob("*.json")}
    if not options.table and budgets - {options.steps}:
        parser.error(
            f"{output_directory} has runs of {max(budgets)} steps: "
            "pass that as --steps, or use another directory"
        )
    for name, (method, seed) in {} if options.table else runs.items():
        if not options.runs or {name, method} & {*options.runs}:
            with acquire_lock(output_directory / f"{name}.lock") as has_lock:
                if has_lock and not (file := output_directory / f"{name}.json").exists():
                    result = train_and_evaluate(output_directory, method, seed, options.steps)
                    write_atomically(file, json.dumps(result).encode())
                    print(f"{name}: {result['cpu_seconds']:.0f} s", flush=True)
    return print_table(output_directory)


if __name__ == "__main__":
    main()
