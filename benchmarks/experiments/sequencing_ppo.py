"""Test whether the sequencer lets the PPO agent solve a problem that it cannot learn directly.

    python benchmarks/experiments/sequencing_ppo.py runs/sequencing-ppo [SEED ...]

The problem has five subgoals in one room, and only the last is rewarded. For each seed, the same
initial network is also trained directly on the problem, for as many steps as the whole search cost:
once with the same reward, and once with a bonus per subgoal. Finished seeds are saved, so a second
call resumes. The default seeds are 0, 1 and 2.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from gym_atlas import Level, Problem, RewardMachine, save_problems
from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.ppo_learner import SMALL_ROUNDS, PPOLearner
from gym_atlas.storage.files import write_atomically
from gym_atlas.wrappers import AtlasSpace
from gym_atlas.wrappers.curricula import AtlasSources, TaskSequencer

TARGET_PROBLEM = Problem(
    Level.parse("""
        ## ## ## ## ## ## ##
        ## or .. .. .. kb ##
        ## .. .. .. .. .. ##
        ## .. .. ^. .. .. ##
        ## .. .. .. .. .. ##
        ## sy .. .. .. og ##
        ## ## ## ## ## ## ##"""),
    RewardMachine.chain(
        "front_ball_red", "front_ball_green", "front_key", "front_square", "front_ball_red"
    ),
)
STEP_LIMIT, BUDGET, MAX_STEPS, EPISODES = 64, 2**16, 2_000_000, 256
EDITS = ("preceding", "remove_state")


def create_learner(seed, reward="final"):
    settings = {"seed": seed, "reward": reward, "max_episode_steps": STEP_LIMIT, "threads": 1}
    return PPOLearner(replace(SMALL_ROUNDS, **settings))


def measure_solve_rate(learner):
    policy = Policy(learner.agent)
    return evaluate(
        policy, [TARGET_PROBLEM], EPISODES, cvar=None, max_episode_steps=STEP_LIMIT
    ).mean


def search_curriculum(seed):
    sources = AtlasSources(AtlasSpace(max_episode_steps=STEP_LIMIT), count=2, edits=EDITS)
    sequencer = TaskSequencer(sources, budget=BUDGET, max_depth=1, max_steps=MAX_STEPS, seed=seed)
    return sequencer.run(create_learner(seed), TARGET_PROBLEM)


def train_directly(learner, steps):
    """Train on the target problem for `steps`, stopping early only if it is solved."""
    return {
        "steps": learner.train(TARGET_PROBLEM, steps).steps,
        "solve rate": measure_solve_rate(learner),
    }


def run_seed(seed, output_directory):
    result = search_curriculum(seed)
    save_problems(result.tasks, Path(output_directory, f"curriculum-{seed}.npz"))
    return {
        "seed": seed,
        "sequenced": {
            "sources": len(result.stages) - 1,
            "kept steps": result.kept_steps,
            "full cost": result.cost,
            "solve rate": measure_solve_rate(result.learner),
        },
        "direct": train_directly(create_learner(seed), result.cost),
        "direct, with bonuses": train_directly(create_learner(seed, "edge"), result.cost),
    }


def main(output_directory="runs/sequencing-ppo", *seeds):
    for seed in map(int, seeds or range(3)):
        file = Path(output_directory, f"seed-{seed}.json")
        if not file.exists():
            write_atomically(file, json.dumps(run_seed(seed, output_directory)).encode())
        print(file.read_text(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
