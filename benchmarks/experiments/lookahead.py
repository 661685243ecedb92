"""The lookahead ablation: observing the whole task graph against only the current edge.

    python benchmarks/experiments/lookahead.py runs/lookahead

A wall has two locked doors, whose keys lie on the agent's side. The task is to face what is behind
the wall, and then one of the doors while it is still locked. Each level appears twice, once for
each door. Until a door has been opened, the two problems differ only in that later edge, so an
agent that does not observe it can solve at most half.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from gym_atlas import Level, Problem, RewardMachine, save_problems
from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.checkpoints import load_agent
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.training.loop import train

COLOURS = {"red": "r", "green": "g", "blue": "b", "purple": "p", "yellow": "y", "grey": "#"}
STEPS, SEEDS = 3_000_000, range(3)


def create_problem_pair(rng):
    height, near_width, far_width = rng.integers(3, 6), *rng.integers(3, 5, size=2)
    cells = np.full((height, near_width + 1 + far_width), "..")
    cells[:, near_width] = "##"
    lock_colours = rng.choice(list(COLOURS), 2, replace=False)
    cells[rng.choice(height, 2, replace=False), near_width] = [
        f"x{COLOURS[colour]}" for colour in lock_colours
    ]
    near_cells = np.divmod(rng.choice(height * near_width, 3, replace=False), near_width)
    cells[near_cells] = [
        f"{rng.choice(list('^>v<'))}.",
        *(f"k{COLOURS[colour]}" for colour in lock_colours),
    ]
    cells[rng.integers(height), -1] = "o" + rng.choice(list(COLOURS.values()))
    rows = np.rot90(np.pad(cells, 1, constant_values="##"), rng.integers(4))
    level = Level.parse("\n".join(map(" ".join, rows)))
    return [
        Problem(level, RewardMachine.chain("front_ball", f"front_door_{colour}_locked"))
        for colour in lock_colours
    ]


def create_problems(level_count, seed):
    rng = np.random.default_rng(seed)
    return [problem for _ in range(level_count) for problem in create_problem_pair(rng)]


def main(output_directory):
    output_directory, test_problems = Path(output_directory), create_problems(250, seed=1)
    test_levels = {problem.level for problem in test_problems}
    training = [
        problem for problem in create_problems(2000, seed=0) if problem.level not in test_levels
    ]
    save_problems(training, output_directory / "training.npz")
    settings = {"problems": str(output_directory / "training.npz")}
    base_config = TrainConfig(steps=STEPS, curriculum="none", env_settings=settings, threads=1)
    base_config = replace(
        base_config, envs=512, max_episode_steps=64, evaluate_on="challenge", evaluations=1
    )

    print(f"bundled agent: {evaluate(Policy(load_agent()), test_problems, 2).mean:.3f}")
    for seed in SEEDS:
        for name, lookahead in {"graph": True, "current-edge": False}.items():
            run_directory, agent = (
                output_directory / f"{name}-{seed}",
                replace(base_config.agent, lookahead=lookahead),
            )
            if not run_directory.exists():
                train(replace(base_config, out=run_directory, seed=seed, agent=agent))
            solve_rate = evaluate(Policy(load_agent(run_directory)), test_problems, 2).mean
            print(f"{name}, seed {seed}: {solve_rate:.3f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
