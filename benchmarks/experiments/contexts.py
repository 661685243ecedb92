"""Train Stable-Baselines3's PPO under each contextual curriculum, following RACGEN's protocol.

    python benchmarks/experiments/contexts.py          # every run, and then the table
    python benchmarks/experiments/contexts.py --domains PointMass --methods RACGEN CURROT --seeds 0
    python benchmarks/experiments/contexts.py --table  # only the table of finished runs
    gym-atlas report runs/contexts/PointMass

Runs that are finished or locked by another process are skipped, so start the command once per core.
A killed run resumes from its last checkpoint, and starts new episodes.
"""

import argparse
import fcntl
import itertools
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from context_policy import OPTIMISED_POLICY_KWARGS, SharedMLP
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv
from threadpoolctl import threadpool_limits

from gym_atlas.storage.files import write_atomically
from gym_atlas.storage.states import open_state, save_state
from gym_atlas.wrappers import ContextRecord, CurriculumWrapper, Recorder, curricula
from gym_atlas.wrappers.adapters.sb3 import AtlasVecEnv, CurriculumCallback, VDSCallback
from gym_atlas.wrappers.curricula.contextual.base import compute_discounted_returns

EVALUATION_EPISODES, EVALUATION_SEED, CVAR_FRACTION = 100, 2023, 0.2
CHECKPOINT_FORMAT = "context benchmark checkpoint", 1


class DiscountedPLR(curricula.PLR):
    """RACGEN's baseline: MaxMC of discounted returns, with each step's regret clipped at 0."""

    def __init__(self, discount):
        settings = {"temperature": 0.15, "staleness": 0.45, "replay": 0.85, "warm_up": 50}
        super().__init__(score=ClippedMaxMC(), capacity=100, **settings)
        self.discount = discount

    def update(self, episodes):
        super().update(
            replace(episodes, returns=compute_discounted_returns(episodes, self.discount))
        )


class ClippedMaxMC:
    """The MaxMC score, with each step's regret clipped at 0."""

    needs = frozenset({"rewards", "values"})

    def __call__(self, episodes, history):
        regrets = (history["best_return"][:, None] - episodes.values).clip(min=0)
        return regrets.mean(1, where=np.arange(regrets.shape[1]) < episodes.lengths[:, None])


@dataclass(frozen=True)
class Domain:
    """A domain's PPO hyperparameters, and a curriculum factory for each method."""

    env_id: str
    discount: float
    widths: tuple[int, ...]
    envs: int
    round_steps: int
    batch_size: int
    epochs: int
    rounds: int
    evaluate_every: int
    methods: dict
    target_kl: float | None = None


SELF_PACED = {"threshold": 4, "min_scale": (0.2, 0.1875), "discount": 0.95}
DOMAINS = {
    "PointMass": Domain(
        "Atlas-PointMass-v0",
        discount=0.95,
        widths=(128, 128, 128),
        envs=32,
        round_steps=6144,
        batch_size=128,
        epochs=10,
        rounds=300,
        evaluate_every=15,
        target_kl=0.05,  # not in the protocol, but without it a learned policy can collapse
        methods={
            "DEFAULT": lambda: curricula.TargetSampling(),
            "RACGEN": lambda: curricula.RACGEN(**SELF_PACED),
            "CURROT": lambda: curricula.CURROT(threshold=4, discount=0.95),
            "DEFAULT-CEM": lambda: curricula.CEM(discount=0.95),
            "SPDL": lambda: curricula.SPDL(**SELF_PACED),
            "SPDL-N": lambda: curricula.SPDL(**SELF_PACED, family="gaussian"),
            "RACGEN-N": lambda: curricula.RACGEN(**SELF_PACED, family="gaussian"),
            "ALP-GMM": lambda: curricula.ALPGMM(discount=0.95),
            "GoalGAN": lambda: curricula.GoalGAN(),
            "VDS": lambda: curricula.VDS(discount=0.95),
            "PLR": lambda: DiscountedPLR(0.95),
        },
    ),
    "LunarLander": Domain(
        "Atlas-LunarLander-v0",
        discount=0.99,
        widths=(64, 64),
        envs=16,
        round_steps=10240,
        batch_size=64,
        epochs=4,
        rounds=250,
        evaluate_every=25,
        methods={
            "DEFAULT": lambda: curricula.TargetSampling(),
            "RACGEN": lambda: curricula.RACGEN(
                threshold=-100,
                episodes=30,
                auxiliary_episodes=10,
                risk_rounds=80,
                max_divergence=0.025,
                min_scale=0.1,
                discount=0.99,
            ),
        },
    ),
}
DOMAINS["PointMass-no-kl-limit"] = replace(
    DOMAINS["PointMass"],
    target_kl=None,
    methods={name: DOMAINS["PointMass"].methods[name] for name in ("DEFAULT", "RACGEN", "CURROT")},
)
DOMAINS["PointMass-variants"] = replace(
    DOMAINS["PointMass"],
    methods={
        "RACGEN-threshold-5": lambda: curricula.RACGEN(**SELF_PACED | {"threshold": 5}),
        "RACGEN-published-step": lambda: curricula.RACGEN(**SELF_PACED, window=0, cautious=False),
    },
)


class MethodTimer:
    """Accumulates the CPU time spent in the methods that it instruments."""

    seconds = 0.0

    def instrument_methods(self, owner, *names):
        for name in names:
            setattr(owner, name, self._wrap_method(getattr(owner, name)))

    def _wrap_method(self, method):
        def call_and_time(*arguments):
            start = time.process_time()
            result = method(*arguments)
            self.seconds += time.process_time() - start
            return result

        return call_and_time


def make_agent(domain, curriculum, seed, implementation=OPTIMISED_POLICY_KWARGS):
    if gym.spec(domain.env_id).vector_entry_point:
        envs = AtlasVecEnv(CurriculumWrapper(gym.make_vec(domain.env_id, domain.envs), curriculum))
    else:
        envs = DummyVecEnv(
            [lambda: CurriculumWrapper(gym.make(domain.env_id), curriculum)] * domain.envs
        )
    trunk = {
        "features_extractor_class": SharedMLP,
        "features_extractor_kwargs": {"widths": domain.widths},
    }
    return PPO(
        env=envs,
        n_steps=domain.round_steps // domain.envs,
        batch_size=domain.batch_size,
        n_epochs=domain.epochs,
        gamma=domain.discount,
        gae_lambda=0.99,
        target_kl=domain.target_kl,
        policy_kwargs={"net_arch": [], **trunk},
        seed=seed,
        device="cpu",
        **implementation,
    )


def evaluate(policy, domain, seed):
    """Run the stochastic policy for one episode in each of the fixed, clipped target contexts."""
    envs = [gym.make(domain.env_id) for _ in range(EVALUATION_EPISODES)]
    box = envs[0].unwrapped.context_box
    contexts = box.clip_points(box.target.sample(len(envs), np.random.default_rng(EVALUATION_SEED)))
    starts = [
        env.reset(seed=seed + i, options={"context": contexts[i]}) for i, env in enumerate(envs)
    ]
    observations = np.array([observation for observation, _ in starts])
    returns, successes = np.zeros((2, len(envs)))
    active_indices, weight = list(range(len(envs))), 1.0
    while active_indices:
        actions, *_ = policy(torch.from_numpy(observations[active_indices]))
        for i, action in zip(active_indices.copy(), actions.numpy(), strict=True):
            observations[i], reward, terminated, truncated, info = envs[i].step(action)
            returns[i] += weight * reward
            if terminated or truncated:
                successes[i] = info["is_success"]
                active_indices.remove(i)
        weight *= domain.discount
    return contexts, returns, successes


def train(domain, method, seed, directory):
    """Train to `domain.rounds`, with an evaluation and a checkpoint every `evaluate_every`."""
    started, curriculum, timer = time.process_time(), domain.methods[method](), MethodTimer()
    recorder = Recorder(curriculum, label=method, discount=domain.discount)
    curriculum.seed(derive_seed(seed, 0))  # `bind` may use the generator, as for initial weights
    agent = make_agent(domain, recorder, derive_seed(seed, 0))
    threadpool_limits(1)
    timer.instrument_methods(curriculum, "sample", "update")
    callbacks = [CurriculumCallback()] if "values" in curriculum.needs else []
    if isinstance(curriculum, curricula.VDS):
        callbacks.append(VDSCallback(curriculum))
        timer.instrument_methods(callbacks[-1], "on_step", "on_rollout_start", "on_rollout_end")

    completed_rounds, adam, checkpoint = 0, agent.policy.optimizer, directory / "checkpoint.npz"
    if checkpoint.exists():
        with open_state(checkpoint, *CHECKPOINT_FORMAT) as state:
            recorder.restore(state["recorder"])
            adam.weights[:], adam.moments[:] = state["weights"], state["moments"]
            completed_rounds, adam.steps = state["counts"].tolist()
            seconds, timer.seconds = state["seconds"].tolist()
        started -= seconds
        agent.set_random_seed(derive_seed(seed, completed_rounds))

    while completed_rounds < domain.rounds:
        rounds = min(domain.evaluate_every, domain.rounds - completed_rounds)
        agent.learn(rounds * domain.round_steps, callbacks, None, reset_num_timesteps=False)
        completed_rounds += rounds
        contexts, returns, successes = evaluate(
            agent.policy, domain, derive_seed(seed, completed_rounds)
        )
        recorder.add_evaluation(contexts, returns, successes)
        recorder.record().save(directory)
        seconds = time.process_time() - started
        state = {"recorder": recorder.state(), "weights": adam.weights, "moments": adam.moments}
        state |= {"counts": [completed_rounds, adam.steps], "seconds": [seconds, timer.seconds]}
        save_state(checkpoint, *CHECKPOINT_FORMAT, state)
        print(
            f"{directory}: round {completed_rounds}, "
            f"median {np.median(returns):.2f}, {seconds:.0f} s",
            flush=True,
        )

    summary = {"rounds": completed_rounds, "seconds": time.process_time() - started}
    summary |= {"curriculum_seconds": timer.seconds, "stats": curriculum.stats()}
    write_atomically(directory / "summary.json", json.dumps(summary, indent=1).encode())


def derive_seed(seed, rounds):
    """Return a base seed far from those of other runs, as environments take consecutive seeds."""
    return int(np.random.default_rng([seed, rounds]).integers(2**31))


def load_summary(directory):
    path = directory / "summary.json"
    return json.loads(path.read_text()) if path.exists() else {"rounds": 0}


def train_unless_locked(domain, method, seed, directory):
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"{directory}: locked by another process")
            return
        if load_summary(directory)["rounds"] < domain.rounds:
            train(domain, method, seed, directory)


def format_table_row(method, directories):
    """Format a method's metrics. They pool all seeds' last evaluations, except as headed."""
    records = {directory.name: ContextRecord.load(directory) for directory in directories}
    runs = {seed: record.last_evaluation for seed, record in records.items()}
    # PPO's returns occasionally dip, so a single evaluation can be unrepresentative.
    recent = [record.evaluation[-5 * EVALUATION_EPISODES :] for record in records.values()]
    recent_median = np.median(np.concatenate(recent)["episode_return"])
    episodes = np.concatenate(list(runs.values()))
    returns = np.sort(episodes["episode_return"])
    low, median, high = np.percentile(returns, [25, 50, 75])
    summaries = list(map(load_summary, directories))
    seconds = np.mean([summary["seconds"] for summary in summaries])
    curriculum_fraction = max(
        summary["curriculum_seconds"] / summary["seconds"] for summary in summaries
    )
    by_seed = (f"{seed}: {np.median(run['episode_return']):.2f}" for seed, run in runs.items())
    return (
        f"| {method} | {median:.2f} | {low:.2f} to {high:.2f} "
        f"| {returns[: round(CVAR_FRACTION * len(returns))].mean():.2f} | {returns.mean():.2f} "
        f"| {episodes['success'].mean():.0%} | {', '.join(by_seed)} | {recent_median:.2f} "
        f"| {seconds:.0f} | {curriculum_fraction:.1%} |"
    )


def main(arguments=None):
    all_methods = list({method: None for domain in DOMAINS.values() for method in domain.methods})
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("runs/contexts"))
    parser.add_argument("--domains", nargs="+", choices=DOMAINS, default=list(DOMAINS))
    parser.add_argument("--methods", nargs="+", choices=all_methods, default=all_methods)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rounds", type=int, help="overrides the protocol's number of PPO updates")
    parser.add_argument("--table", action="store_true", help="print the table without training")
    options = parser.parse_args(arguments)
    domains = {
        name: replace(DOMAINS[name], rounds=options.rounds or DOMAINS[name].rounds)
        for name in options.domains
    }

    for seed, name, method in itertools.product(options.seeds, domains, options.methods):
        if method in domains[name].methods and not options.table:
            train_unless_locked(
                domains[name], method, seed, options.out / name / method / str(seed)
            )

    for name, domain in domains.items():
        print(
            f"\n| {name} | Median | Quartiles | Worst 20% | Mean | Success | Median by seed "
            "| Median of the last five evaluations | CPU s a run | Curriculum's share, most |"
            f"\n{'|---' * 10}|"
        )
        for method in options.methods:
            directories = [options.out / name / method / str(seed) for seed in options.seeds]
            if finished := [
                path for path in directories if load_summary(path)["rounds"] == domain.rounds
            ]:
                print(format_table_row(method, finished))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    main()
