"""`gym-atlas eval`: measure a trained agent's solve rate."""

import json as json_format
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gym_atlas.baselines.evaluation import Evaluation

_MAX_LISTED_PROBLEMS = 150


def main(
    run: Path | None = None,
    /,
    problems: str = "validation",
    episodes: int = 10,
    max_steps: int | None = None,
    cvar: float = 0.1,
    seed: int = 0,
    device: str = "cpu",
    json: bool = False,
    gif: Path | None = None,
) -> None:
    """Measure an agent's solve rate, with sampled actions.

    Args:
        run: A run directory or an agent file. By default, the bundled agent.
        problems: A suite name, a directory or a file.
        episodes: The number of episodes per problem.
        max_steps: The step limit of an episode. By default 512, or for caves their own limit.
        cvar: The fraction of problems with the lowest solve rates, which is evaluated again.
        seed: The seed for sampling actions.
        device: The torch device of the network.
        json: Print one JSON object, with mean, iqm and each problem's solve rate.
        gif: A .gif file for one more episode, solved or not, on the largest of the problems
            with the highest solve rate.
    """
    # Imported lazily, so that --help loads neither torch nor Numba.
    from gym_atlas import load_problems
    from gym_atlas.baselines.actor import Policy
    from gym_atlas.baselines.checkpoints import load_agent
    from gym_atlas.baselines.evaluation import evaluate, get_evaluation_keywords
    from gym_atlas.baselines.watching import record
    from gym_atlas.problems.batch import ProblemBatch
    from gym_atlas.rendering import save_gif

    agent, problem_set = load_agent(run, device), load_problems(problems)
    policy = Policy(agent, seed)
    settings: dict[str, Any] = {"view_size": agent.view_size}
    if max_steps is not None:
        settings["max_episode_steps"] = max_steps
    settings = get_evaluation_keywords(ProblemBatch.pack(problem_set), settings)  # for the GIF too
    result = evaluate(policy, problem_set, episodes, cvar=cvar, seed=seed, **settings)
    print(json_format.dumps(asdict(result)) if json else _format_table(result, cvar))
    if gif is not None:
        rates = result.problems
        best_problems = [problem_set[name] for name in rates if rates[name] == max(rates.values())][
            :_MAX_LISTED_PROBLEMS
        ]
        problem = max(
            best_problems,
            key=lambda candidate: candidate.level.grid.size * len(candidate.task.edges),
        )
        save_gif(record(policy, problem, **settings), gif)


def _format_table(result: "Evaluation", cvar_fraction: float) -> str:
    rates = result.problems
    listed_rates = rates if len(rates) <= _MAX_LISTED_PROBLEMS else {}
    lines = [f"{rate:.2f}  {name}" for name, rate in listed_rates.items()]
    return "\n".join(
        [
            *lines,
            f"Solve rate on {len(rates):,} problems, with 95% intervals:",
            "  mean  {:.3f}  ({:.3f} to {:.3f})".format(result.mean, *result.mean_interval),
            "  IQM   {:.3f}  ({:.3f} to {:.3f})".format(result.iqm, *result.iqm_interval),
            f"  CVaR  {result.cvar:.3f}  (the worst {cvar_fraction:.0%}, played again)",
        ]
    )
