"""Test whether each KeyLock agent learns the target fastest with the curriculum found for it.

    python benchmarks/experiments/sequencing_key_lock.py runs/key-lock docs/images/sequencing.png

For each seed and agent, the sequencer finds a curriculum. Then every agent is reinitialised with a
different seed than the search used, and trains on the source tasks of each curriculum, or on none.
Steps on source tasks always count. Finished seeds are saved, so a second call resumes.
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gym_atlas.baselines.sarsa.agent import AGENTS, Sarsa
from gym_atlas.key_lock import TARGET
from gym_atlas.storage.files import write_atomically
from gym_atlas.wrappers.curricula import KeyLockSources, TaskSequencer

NUM_SEEDS, FIRST_REPLAY_SEED = 20, 1000
THRESHOLD, EVALUATION_INTERVAL, STEPS, MAX_SOURCE_STEPS = 700, 500, 100_000, 10_000
NO_CURRICULUM = "none"
COLOURS = dict(zip((NO_CURRICULUM, *AGENTS), ("black", "C0", "C1", "C2"), strict=True))
REPLAY_MODES = {
    "fixed": "each source for the steps that the search spent on it",
    "solved": f"each source until it is solved, or for {MAX_SOURCE_STEPS:,} steps",
}


def measure_learning_curve(learner, sources, replay):
    """Return the greedy return on the target after every `EVALUATION_INTERVAL` training steps."""
    returns = []

    def train_and_evaluate(task):
        learner.train(task, EVALUATION_INTERVAL)
        returns.append(learner.evaluate(TARGET).score)

    for stage in sources:
        (task,) = stage.problems
        for _ in range(
            (stage.steps if replay == "fixed" else MAX_SOURCE_STEPS) // EVALUATION_INTERVAL
        ):
            train_and_evaluate(task)
            if replay == "solved" and learner.evaluate(task).is_solved:
                break
    while len(returns) < STEPS // EVALUATION_INTERVAL:
        train_and_evaluate(TARGET)
    return returns[: STEPS // EVALUATION_INTERVAL]


def run_seed(seed):
    searches, sources = {}, {NO_CURRICULUM: ()}
    for agent in AGENTS:
        sequencer = TaskSequencer(KeyLockSources(), threshold=THRESHOLD, seed=seed)
        result = sequencer.run(Sarsa(agent, seed=seed), TARGET)
        sources[agent] = result.stages[:-1]
        searches[agent] = {
            "solved": result.is_solved,
            "sources": len(sources[agent]),
            "kept": result.kept_steps,
            "discarded": result.discarded_steps,
            "evaluation": result.evaluation_steps,
            "full cost": result.cost,
        }
    untrained = {agent: Sarsa(agent, seed=FIRST_REPLAY_SEED + seed) for agent in AGENTS}
    curves = {
        f"{replay}/{agent}/{search_agent}": measure_learning_curve(
            untrained[agent].copy(), stages, replay
        )
        for replay in REPLAY_MODES
        for agent in AGENTS
        for search_agent, stages in sources.items()
    }
    return {"searches": searches, "curves": curves}


def get_curves(runs, replay, agent, search_agent):
    return np.array([run["curves"][f"{replay}/{agent}/{search_agent}"] for run in runs])


def count_steps_to_threshold(curves):
    is_above = curves > THRESHOLD
    return np.where(is_above.any(1), (is_above.argmax(1) + 1) * EVALUATION_INTERVAL, np.inf)


def format_quartiles(numbers):
    low, median, high = np.percentile(numbers, [25, 50, 75], method="nearest")
    return f"{median:,.0f} ({low:,.0f} to {high:,.0f})"


def print_table(title, columns, rows):
    print(f"\n{title}\n\n| Agent | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for agent, cells in rows.items():
        print(f"| {agent} | {' | '.join(cells)} |")


def print_tables(runs):
    print(f"Medians and quartiles over {len(runs)} seeds.")
    for replay, description in REPLAY_MODES.items():
        rows = {agent: [] for agent in AGENTS}
        for agent in AGENTS:
            steps = [
                count_steps_to_threshold(get_curves(runs, replay, agent, name)) for name in COLOURS
            ]
            rows[agent] = [format_quartiles(counts) for counts in steps]
            matched_steps = steps[1 + AGENTS.index(agent)]
            rows[agent].append(f"{(matched_steps < steps[0]).sum()} of {len(runs)}")
        columns = ["From scratch", *(f"Curriculum of {name}" for name in AGENTS), "Own is sooner"]
        print_table(f"Steps to a return above {THRESHOLD}, with {description}:", columns, rows)

    columns, rows = ["sources", "kept", "discarded", "evaluation", "full cost"], {}
    for agent in AGENTS:
        searches = [run["searches"][agent] for run in runs]
        rows[agent] = [format_quartiles([search[name] for search in searches]) for name in columns]
        rows[agent].append(f"{sum(search['solved'] for search in searches)} of {len(runs)}")
    print_table("The search, in steps:", [*map(str.capitalize, columns), "Solved"], rows)


def plot_curves(runs, path):
    figure = Figure((11, 6.4), layout="constrained")
    thousands = np.arange(1, STEPS // EVALUATION_INTERVAL + 1) * EVALUATION_INTERVAL / 1000
    for row, (replay, description) in zip(figure.subfigures(2), REPLAY_MODES.items(), strict=True):
        row.suptitle(description.capitalize())
        panels = row.subplots(1, len(AGENTS), sharey=True)
        for axes, agent in zip(panels, AGENTS, strict=True):
            for search_agent, colour in COLOURS.items():
                curves = get_curves(runs, replay, agent, search_agent)
                mean, error = curves.mean(0), curves.std(0, ddof=1) / np.sqrt(len(runs))
                label = (
                    "from scratch"
                    if search_agent == NO_CURRICULUM
                    else f"curriculum of {search_agent}"
                )
                axes.plot(
                    thousands, mean, colour, label=label, lw=2 if search_agent == agent else 1
                )
                axes.fill_between(thousands, mean - error, mean + error, fc=colour, alpha=0.15)
            axes.set(title=f"{agent} agent", xlabel="thousand steps, with sources", xlim=(0, 60))
        panels[0].set_ylabel("greedy return on the target")
        panels[0].legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=90)


def main(output_directory="runs/key-lock", image_path=None, seeds=NUM_SEEDS):
    files = [Path(output_directory, f"seed-{seed}.json") for seed in range(int(seeds))]
    for seed, file in enumerate(files):
        if not file.exists():
            write_atomically(file, json.dumps(run_seed(seed)).encode())
    runs = [json.loads(file.read_text()) for file in files]
    print_tables(runs)
    plot_curves(runs, image_path or Path(output_directory, "sequencing.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
