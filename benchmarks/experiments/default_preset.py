"""Train the five-minute default preset with and without its curriculum, for three seeds.

    python benchmarks/experiments/default_preset.py OUT PATH/TO/03-hand-designed [CURRICULUM ...]

Each run that is not yet in the directory OUT trains on one core, so two curricula can run in
parallel. The script then prints the metrics of all finished runs, and plots their learning curves.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.plots import training_runs
from gym_atlas.baselines.training.logs import EVALUATIONS_FILE, read_rows
from gym_atlas.baselines.training.loop import train

CURRICULA, SEEDS = ("mutation", "none"), range(3)


def train_and_evaluate(config, test_set):
    policy = Policy(train(config))
    problem_sets = {"test": (test_set, 10), "challenge": ("challenge", 10), "sampled": ("cvar", 1)}
    problem_sets |= {"validation": ("validation", 10)}
    results = {
        name: asdict(evaluate(policy, *arguments)) for name, arguments in problem_sets.items()
    }
    (config.out / "results.json").write_text(json.dumps(results))


def main(output_directory, test_set, *curricula):
    output_directory, logs = Path(output_directory), {}
    for curriculum in curricula or CURRICULA:
        for seed in SEEDS:
            if not (run_directory := output_directory / f"{curriculum}-{seed}").exists():
                train_and_evaluate(
                    TrainConfig(run_directory, seed, curriculum=curriculum, threads=1), test_set
                )

    for file in sorted(output_directory.glob("*/results.json")):
        rows = logs[file.parent.name] = read_rows(file.with_name(EVALUATIONS_FILE))
        print(f"{file.parent.name}: {rows[-1]['steps'] / 1e6:.1f} M steps")
        for name, result in json.loads(file.read_text()).items():
            mean = "{:.3f} ({:.2f} to {:.2f})".format(result["mean"], *result["mean_interval"])
            print(f"  {name:10} mean {mean}  IQM {result['iqm']:.2f}  CVaR {result['cvar']:.2f}")
    training_runs.save_figure(
        training_runs.plot_learning_curves(logs), output_directory / "recipe.png"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
