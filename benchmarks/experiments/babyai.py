"""Measure how often the plan for a converted BabyAI level succeeds in BabyAI itself.

    python benchmarks/experiments/babyai.py [SEEDS]

SEEDS is the number of seeds to try for every registered level.
"""

import argparse
import re
from collections import Counter, defaultdict

import gymnasium as gym

from gym_atlas import solve
from gym_atlas.conversion import from_babyai

CONVERSION_ERRORS = {
    "strict mode": "unsupported: strict mode",
    "only its location": "unsupported: a location picks among equal objects",
    "box with": "unsupported: a box with contents",
}


def get_plan_outcome(env):
    try:
        problem = from_babyai(env)
    except ValueError as error:
        return CONVERSION_ERRORS[re.search("|".join(CONVERSION_ERRORS), str(error))[0]]
    solution = solve(problem, max_steps=env.unwrapped.max_steps)
    if solution.status != "solved":
        return f"no plan: {solution.status}"
    for action in solution.actions:
        _, reward, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            break
    return "the plan succeeds in BabyAI" if reward > 0 else "the plan fails in BabyAI"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="?", default=10)
    seeds = parser.parse_args().seeds

    levels = defaultdict(Counter)
    specs = sorted(gym.registry.values(), key=lambda spec: spec.version or 0)
    latest_specs = {spec.name: spec for spec in specs if spec.name.startswith("BabyAI-")}
    for name, spec in latest_specs.items():
        env = gym.make(spec)
        for seed in range(seeds):
            env.reset(seed=seed)
            levels[get_plan_outcome(env)][name.removeprefix("BabyAI-")] += 1

    print(f"{len(latest_specs) * seeds} episodes of {len(latest_specs)} levels")
    for result, counts in sorted(levels.items(), key=lambda item: -item[1].total()):
        most_common = ", ".join(f"{name} {count}" for name, count in counts.most_common(4))
        print(f"{counts.total():6}  {result} ({most_common})")


if __name__ == "__main__":
    main()
