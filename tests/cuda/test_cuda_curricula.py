"""The curriculum wrappers and the trainer, over environments on a GPU."""

import copy
import json
import re
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from cases import ENV_ID, are_identical
from gpu_cases import (
    SHORT_PROBLEMS,
    assert_same_step,
    convert_to_numpy,
    forbid_host_sync,
    sample_actions,
)

from gym_atlas import save_problems
from gym_atlas.baselines.actor import Actor, Policy
from gym_atlas.baselines.checkpoints import load_agent
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.memory.visit_memory import VisitMemory
from gym_atlas.baselines.networks import make_agent
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.ppo.rollouts import RolloutCollector
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.baselines.watching import record
from gym_atlas.planner.expert import Expert
from gym_atlas.wrappers import CurriculumWrapper, HindsightRelabel, LevelReplay, Mutation
from gym_atlas.wrappers.adapters.manual_reset import ManualResetVectorEnv
from gym_atlas.wrappers.curricula import SFL, Curriculum
from gym_atlas.wrappers.drivers import episode_tracker
from gym_atlas.wrappers.mission.wrapper import Mission
from gym_atlas.wrappers.records import Draws

pytestmark = pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")


class RoundRobinCurriculum(Curriculum):
    """Cycles through fixed problems regardless of batch sizes, and records every episode."""

    def __init__(self, needs=("actions", "rewards"), problems=SHORT_PROBLEMS):
        super().__init__()
        self.needs, self.fixed_problems, self.sampled_count, self.reported = (
            frozenset(needs),
            problems,
            0,
            [],
        )

    def sample(self, n):
        ids, self.sampled_count = self.sampled_count + np.arange(n), self.sampled_count + n
        draws = Draws.of(self.space.pack(self.fixed_problems)[ids % len(self.fixed_problems)], ids)
        draws.tickets["train"] = ids % 3 != 0
        return draws

    def update(self, episodes):
        outcome = episodes.returns, episodes.successes, episodes.progress, episodes.terminated
        for row, (problem_id, length) in enumerate(
            zip(episodes.draws.ids, episodes.lengths, strict=True)
        ):
            steps = [getattr(episodes, name)[row, :length].tolist() for name in sorted(self.needs)]
            self.reported.append((problem_id, length, *(column[row] for column in outcome), *steps))


def create_cuda_envs(size, **keywords):
    return gym.make_vec(ENV_ID, size, device="cuda", **keywords)


def create_wrapped_pair(size, needs=("actions", "rewards"), exchange_every=3, **keywords):
    keywords |= {"max_episode_steps": 9, "reward": "edge"}
    env_pair = (
        gym.make_vec(ENV_ID, size, **keywords),
        create_cuda_envs(size, exchange_every=exchange_every, **keywords),
    )
    cpu, gpu = (CurriculumWrapper(envs, RoundRobinCurriculum(needs)) for envs in env_pair)
    assert are_identical(cpu.reset(seed=0), convert_to_numpy(gpu.reset(seed=0)))
    return cpu, gpu


def compare_steps(cpu, gpu, steps):
    for actions in sample_actions(gpu, steps):
        result = gpu.step(actions)
        assert_same_step(cpu.step(convert_to_numpy(actions)), result)
        if gpu.autoreset_mode.name == "DISABLED" and (ended := result[2] | result[3]).any():
            expected_reset = cpu.reset(options={"reset_mask": convert_to_numpy(ended)})
            assert are_identical(
                expected_reset, convert_to_numpy(gpu.reset(options={"reset_mask": ended}))
            )


def assert_same_episodes_reported(cpu, gpu):
    cpu.driver.tracker.flush_episodes(force=True)
    gpu.exchange()
    assert gpu.curriculum.reported == cpu.curriculum.reported != []
    assert gpu.driver.repeats == 0


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
def test_curriculum_receives_the_same_episodes_as_on_the_cpu(size, mode):
    cpu, gpu = create_wrapped_pair(size, autoreset_mode=mode, exchange_every=3 if size < 100 else 1)
    compare_steps(cpu, gpu, 40)
    for options in [{"reset_mask": np.arange(size) % 2 == 0}, {"problem": SHORT_PROBLEMS[1]}, None]:
        assert are_identical(
            cpu.reset(options=options), convert_to_numpy(gpu.reset(options=options))
        )
        compare_steps(cpu, gpu, 11)
    assert_same_episodes_reported(cpu, gpu)


def test_delayed_values_are_assigned_to_their_episodes(size):
    cpu, gpu = create_wrapped_pair(size, needs=("values", "rewards"))
    for steps in (1, 7, 3, 16):
        compare_steps(cpu, gpu, steps)
        values = torch.rand(steps, size, device=gpu.unwrapped.device, requires_grad=True)
        cpu.report_values(convert_to_numpy(values)), gpu.report_values(values)
    assert_same_episodes_reported(cpu, gpu)


def test_step_raises_on_unreported_values_without_losing_episodes(size, monkeypatch):
    monkeypatch.setattr(episode_tracker, "MAX_UNREPORTED_STEPS", 5)
    cpu, gpu = create_wrapped_pair(size, needs=("values",))
    compare_steps(cpu, gpu, 5)
    with pytest.raises(RuntimeError, match="none have come for 5 steps"):
        gpu.step(sample_actions(gpu, 1)[0])
    cpu.report_values(np.ones((5, size))), gpu.report_values(np.ones((5, size)))
    assert_same_episodes_reported(cpu, gpu)


def test_eval_mode_does_not_update_the_curriculum(size):
    cpu, gpu = create_wrapped_pair(size)
    for mode_method in ("train", "eval", "train"):
        getattr(cpu, mode_method)(), getattr(gpu, mode_method)()
        compare_steps(cpu, gpu, 14)
    assert_same_episodes_reported(cpu, gpu)


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_steps_between_exchanges_do_not_synchronize(size, mode):
    _, envs = create_wrapped_pair(size, exchange_every=8, autoreset_mode=mode)
    actions = list(sample_actions(envs, 8))
    for step_actions in actions:  # the first exchanges of a run are more frequent
        envs.step(step_actions)
    envs.exchange()
    for _ in range(2):
        reported_count = len(envs.curriculum.reported)
        with forbid_host_sync(envs):
            for step_actions in actions:
                envs.step(step_actions)
        assert len(envs.curriculum.reported) == reported_count
        envs.exchange()
        assert len(envs.curriculum.reported) > reported_count


def test_initial_queue_is_large_enough_for_one_step_episodes(size):
    envs = CurriculumWrapper(
        create_cuda_envs(size, autoreset_mode="same_step"),
        RoundRobinCurriculum(problems=SHORT_PROBLEMS[:1]),
    )
    envs.reset(seed=0)
    for actions in sample_actions(envs, 70):
        envs.step(actions)
    envs.exchange()
    assert (envs.driver.repeats, len(envs.curriculum.reported)) == (0, 70 * size)


def test_empty_queue_repeats_problems_scores_them_and_then_grows(size):
    curriculum = RoundRobinCurriculum(problems=SHORT_PROBLEMS[:1])
    envs = CurriculumWrapper(create_cuda_envs(size, autoreset_mode="same_step"), curriculum)
    envs.driver.tracker.step_count = 1000  # as if the episodes had been long until now
    envs.reset(seed=0)
    prefetched_count, repeats = curriculum.sampled_count, []
    for _ in range(2):
        ids = [
            convert_to_numpy(envs.step(actions)[-1]["problem_id"])
            for actions in sample_actions(envs, 20)
        ]
        envs.exchange()
        repeats.append(envs.driver.repeats)
        if len(repeats) == 1:
            assert np.array_equal(ids[-1], ids[-2])
            assert [episode[0] for episode in curriculum.reported] == np.ravel(ids).tolist()
    assert repeats == [21 * size - prefetched_count] * 2
    assert len(np.unique(ids[1:])) == 19 * size


def test_invalid_action_is_recorded_as_the_fallback_action(size):
    _, envs = create_wrapped_pair(size)
    envs.step(np.full(size, 262))
    with pytest.raises(ValueError, match="got 262 for environment 0"):
        envs.exchange()
    envs.exchange()
    assert envs.curriculum.reported[0][-2] == [0]


def create_wrapper_stack(size, device="cuda"):
    envs = gym.make_vec(ENV_ID, size, device=device, max_episode_steps=6, rooms=1, task_length=1)
    return HindsightRelabel(Mutation(envs, warm_up=8, robust=True))


def test_saved_or_copied_run_resumes_identically_and_loads_on_the_cpu(size, tmp_path):
    envs, loaded, cpu = (
        create_wrapper_stack(size),
        create_wrapper_stack(size),
        create_wrapper_stack(size, "cpu"),
    )
    envs.reset(seed=0)
    for actions in sample_actions(envs, 69):  # whose last step ends episodes
        envs.step(actions)
    envs.save(tmp_path / "run.npz")
    loaded.load(tmp_path / "run.npz"), cpu.load(tmp_path / "run.npz")
    copied = copy.deepcopy(envs)
    for step, actions in enumerate(sample_actions(envs, 70)):
        result = envs.step(actions)
        assert are_identical(
            [convert_to_numpy(result)] * 2,
            convert_to_numpy([loaded.step(actions), copied.step(actions)]),
        )
        if step < 7:  # until the saved draws are used up
            assert_same_step(cpu.step(convert_to_numpy(actions)), result)
    assert envs.stats() == loaded.stats() and envs.stats()["episodes"] >= 18 * size
    assert len(envs.relabeled(128, seed=0).actions)

    cpu.save(tmp_path / "cpu.npz")
    loaded.load(tmp_path / "cpu.npz")
    assert loaded.unwrapped.problems == cpu.unwrapped.problems
    assert_same_step(
        (*cpu.step(convert_to_numpy(actions))[:4], {}), (*loaded.step(actions)[:4], {})
    )


@pytest.mark.parametrize("wrap", [LevelReplay, lambda envs: CurriculumWrapper(envs, SFL())])
def test_scout_evaluates_candidates_on_the_gpu(size, wrap):
    envs = wrap(create_cuda_envs(size, max_episode_steps=4, rooms=1))
    agent, input_types = Policy(load_agent(device=str(envs.unwrapped.device))), set()

    def policy(observations, is_first):
        input_types.update({type(observations["image"]), type(is_first)})
        return agent(observations, is_first)

    envs.scout(policy, 5)
    assert input_types == {torch.Tensor} and envs.stats()["episodes"] == 5


def test_documented_example_runs(size, capsys):
    page = (Path(__file__).parents[2] / "docs" / "cuda.md").read_text(encoding="utf-8")
    (block,) = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    exec(block.replace("65536", str(size)), {})
    assert "'episodes': " in capsys.readouterr().out


def test_cpu_only_components_reject_a_cuda_env(size):
    for consumer in (ManualResetVectorEnv, Mission, Expert):
        with pytest.raises(ValueError, match=r"device='cpu'|on the CPU"):
            consumer(create_cuda_envs(size))
    for runner in (evaluate, record):
        with pytest.raises(ValueError, match="device='cpu'"):
            runner(None, SHORT_PROBLEMS[0], device="cuda")


def test_visit_memory_matches_the_cpu_and_does_not_synchronize(size):
    from gym_atlas.baselines.memory.cuda_visit_memory import CudaVisitMemory

    envs = create_cuda_envs(size, rooms=2, objects=30, max_episode_steps=40)
    cpu_memory, cuda_memory = VisitMemory(size, 5), CudaVisitMemory(size, 5, envs.gpu)
    observations, infos = envs.reset(seed=0)
    is_first, ended = infos["_is_success"], infos["is_success"]
    for actions in sample_actions(envs, 60):
        with forbid_host_sync(envs):
            tiles, auxiliary_features = cuda_memory.record_observation(observations, is_first)
            cuda_memory.record_actions(actions)
        expected = cpu_memory.record_observation(*convert_to_numpy((observations, is_first)))
        cpu_memory.record_actions(convert_to_numpy(actions))
        assert are_identical(expected[0], convert_to_numpy(tiles))
        # The two devices have different tanh implementations.
        np.testing.assert_allclose(convert_to_numpy(auxiliary_features), expected[1], atol=1e-6)
        observations, _, terminated, truncated, _ = envs.step(actions)
        is_first, ended = ended, terminated | truncated


def test_grid_map_matches_the_cpu(size):
    envs = create_cuda_envs(size, rooms=2, objects=30, task_kind="dag", max_episode_steps=40)
    agent = make_agent(AgentConfig(chart=True))
    actor, cuda_actor = Actor(agent, size), Actor(agent, size, gpu=envs.gpu)
    observations, infos = envs.reset(seed=0)
    is_first, ended = infos["_is_success"], infos["is_success"]
    for step, actions in enumerate(sample_actions(envs, 60)):
        if step == 30:
            cuda_actor.chart.restore({"cells": torch.tensor(actor.chart.cells)})
        results = []
        for current_actor, convert in [
            (cuda_actor, lambda value: value),
            (actor, convert_to_numpy),
        ]:
            memory_outputs = current_actor.visit_memory.record_observation(
                *convert((observations, is_first))
            )
            current_actor.chart.add_route_features(
                convert(observations), current_actor.visit_memory.view, *memory_outputs
            )
            current_actor.visit_memory.record_actions(convert(actions))
            results.append(memory_outputs)
        for actual, expected in zip(convert_to_numpy(results[0]), results[1], strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-6)
        observations, _, terminated, truncated, _ = envs.step(actions)
        is_first, ended = ended, terminated | truncated


def test_collector_rollouts_match_the_cpu(size):
    agent, rollouts = load_agent(), []  # on the CPU in both cases, so that rounding is the same
    for envs in create_wrapped_pair(size):
        envs.curriculum.sampled_count = 0
        collector = RolloutCollector(envs, Actor(agent, size, 0, envs.unwrapped.gpu), seed=0)
        rollouts.append([collector.collect_rollout(8) for _ in range(3)])
    torch.testing.assert_close(*rollouts, atol=0.02, rtol=0)


def test_the_trainer_updates_and_resumes(size, tmp_path):
    save_problems(SHORT_PROBLEMS[1:], tmp_path / "quick.npz")
    settings = {"problems": str(tmp_path / "quick.npz")}
    config = TrainConfig(
        steps=10**6,
        device="cuda",
        env_settings=json.dumps(settings),
        curriculum_settings='{"score": "max_mc", "warm_up": 4}',
        max_episode_steps=6,
        envs=size,
        rollout_steps=8,
        agent=AgentConfig(width=32, head_width=16, memory=8),
    )
    base_env = config.make_envs().unwrapped
    assert base_env.gpu is not None and base_env.exchange_every == 8
    if base_env.device.type == "cpu":  # torch has no simulator for the network
        config = replace(
            config, device="cpu", env_settings=json.dumps(settings | {"device": "cuda"})
        )

    trainer = Trainer(config)
    initial_weights = trainer.agent.outputs.weight.clone()
    assert sum(trainer.run_iteration()["episodes"] for _ in range(2)) >= 2 * size
    assert not initial_weights.equal(trainer.agent.outputs.weight)
    resumed = Trainer.restored(copy.deepcopy(trainer.state()))
    rollouts = [instance.collector.collect_rollout(8) for instance in (trainer, resumed)]
    assert {tensor.device for tensor in (*rollouts[0][2:], *rollouts[0].inputs)} == {
        base_env.device
    }
    assert rollouts[0].actions[0].equal(rollouts[1].actions[0])
    if base_env.device.type == "cpu":  # a GPU's summation order is nondeterministic
        torch.testing.assert_close(*rollouts, atol=0, rtol=0)
