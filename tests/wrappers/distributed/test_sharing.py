"""Tests that worker processes share one curriculum, and tolerate each other's failures."""

import copy
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing.connection import Client
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from cases import are_identical
from gymnasium.vector import AsyncVectorEnv

from gym_atlas.wrappers import (
    AtlasSpace,
    CurriculumWrapper,
    Episodes,
    ProblemSpace,
    SeedSpace,
    SharedCurriculum,
)
from gym_atlas.wrappers.curricula import ACCEL, PLR, SFL

pytestmark = [
    pytest.mark.filterwarnings(r"ignore:os.fork\(\) was called:RuntimeWarning"),  # JAX's
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning"),
]

ENV_ID, STEP_LIMIT = "gym_atlas:Atlas-OneRoom-v0", 12
FORK = multiprocessing.get_context("fork")
TIMEOUT = 120  # seconds, after which a hang is a failure


def create_worker_env(curriculum, env_id=ENV_ID):
    return CurriculumWrapper(gym.make(env_id, max_episode_steps=STEP_LIMIT), curriculum)


def play_episodes(env, episodes):
    """Play random episodes, and return their problem ids."""
    rng, ids = np.random.default_rng(0), []
    for _ in range(episodes):
        ids.append(env.reset()[1]["problem_id"])
        steps = 1
        while not any(env.step(int(rng.integers(env.action_space.n)))[2:4]):
            steps += 1
        env.report_values(rng.random(steps))
    return ids


def report_episodes(curriculum, n=1):
    curriculum.update(Episodes(curriculum.sample(n), np.zeros(n), np.ones(n)))


@contextmanager
def fork_process(function):
    """Run `function(pipe)` in a child process. Yield the process and a receive function."""
    parent_pipe, child_pipe = FORK.Pipe()
    child = FORK.Process(target=function, args=[child_pipe])
    child.start()

    def receive():
        assert parent_pipe.poll(TIMEOUT)
        return parent_pipe.recv()

    try:
        yield child, receive
    finally:
        child.kill()
        child.join()


CURRICULA = {
    "PLR": (partial(PLR, warm_up=8), ENV_ID),
    "ACCEL": (partial(ACCEL, warm_up=8, replay=0.5), ENV_ID),
    "hindsight": (partial(ACCEL, warm_up=8, replay=0.5, hindsight=0.5), ENV_ID),
    "values": (partial(PLR, warm_up=8, score="positive_value_loss", robust=True), ENV_ID),
    "SFL": (partial(SFL, capacity=2, candidates=4, trials=2), ENV_ID),
    "seeds": (partial(PLR, SeedSpace(50), warm_up=8), "CartPole-v1"),
}


@pytest.mark.parametrize("kind", CURRICULA)
def test_single_worker_matches_an_unshared_curriculum(kind):
    create_curriculum, env_id = CURRICULA[kind]
    unshared = create_curriculum(seed=0)
    expected = play_episodes(create_worker_env(unshared, env_id), 40)
    with (
        SharedCurriculum(create_curriculum(seed=0)) as shared,
        fork_process(
            lambda pipe: pipe.send(play_episodes(create_worker_env(shared, env_id), 40))
        ) as (_, receive),
    ):
        assert receive() == expected and len(set(expected)) < 40
        assert shared.stats() == unshared.stats() and are_identical(
            shared.state(), unshared.state()
        )
        assert list(shared.problems()) == list(unshared.problems())


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_worker_replays_a_problem_scored_by_another(method):
    with SharedCurriculum(PLR(warm_up=1, replay=1, seed=0)) as shared:
        envs = AsyncVectorEnv([lambda: create_worker_env(shared)] * 2, context=method)
        with closing(envs):
            first, second = envs.reset(seed=0)[1]["problem_id"]
            envs.step([4, 4])
            envs.reset(options={"reset_mask": np.array([True, False])})  # truncated and scored
            assert first != second and shared.stats()["episodes"] == 1
            envs.reset(options={"reset_mask": np.array([False, True])}, seed=1)  # not scored
            assert envs.get_attr("problem")[1] == shared.problems()[0]
            assert envs.step([4, 4])[4]["problem_id"].tolist() == [first, first]
            assert envs.call("stats") == (shared.stats(),) * 2


def test_sb3_workers_report_values_per_column():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    values = np.random.default_rng(0).random((STEP_LIMIT, 2))
    with SharedCurriculum(PLR(score="max_mc", screen=False, seed=0)) as shared:
        with closing(
            vec_env.SubprocVecEnv([lambda: create_worker_env(shared)] * 2, "fork")
        ) as envs:
            assert shared.needs == envs.get_attr("curriculum")[1].needs == {"values"}
            envs.reset()
            for _ in range(STEP_LIMIT):
                infos = envs.step([5, 5])[3]
            assert shared.stats()["episodes"] == 0
            for index, column in enumerate(values.T):
                envs.env_method("report_values", column, indices=index)
        ids = np.array([info["problem_id"] for info in infos])
        scores = shared.apply(lambda curriculum: curriculum.buffer.get_history(ids)["score"])
        assert scores == pytest.approx(-values.mean(0))  # MaxMC, with a best return of 0

        with pytest.raises(ValueError, match="only its own column"):
            create_worker_env(shared).report_values(values)


def test_no_episode_is_lost_during_concurrent_saves(tmp_path):
    with SharedCurriculum(ACCEL(AtlasSpace(rooms=1), warm_up=8, hindsight=0.2)) as shared:

        def run_worker(pipe):
            pipe.send(play_episodes(create_worker_env(shared), 60))

        with (
            fork_process(run_worker) as (_, receive),
            fork_process(run_worker) as (_, receive_other),
        ):
            for _ in range(3):
                shared.save(tmp_path / "busy.npz")
                ACCEL(AtlasSpace(rooms=1), hindsight=0.2).load(tmp_path / "busy.npz")
            played_ids = {*receive(), *receive_other()}
        assert shared.stats()["episodes"] == 120
        assert set(shared.apply(lambda curriculum: curriculum.buffer.entries.ids)) == played_ids


@pytest.mark.parametrize(
    "get_handle", [lambda shared: shared, copy.deepcopy], ids=["owner", "copy"]
)
def test_files_are_compatible_with_an_unshared_curriculum(get_handle, tmp_path):
    path, unshared = tmp_path / "curriculum.npz", PLR(SeedSpace(), warm_up=2)
    with SharedCurriculum(PLR(SeedSpace(), warm_up=2)) as owner:
        shared = get_handle(owner)
        report_episodes(shared, 5)
        shared.save(path)
        report_episodes(shared, 5)
        shared.load(path), unshared.load(path)
        assert shared.stats()["episodes"] == 5 and are_identical(
            shared.sample(20), unshared.sample(20)
        )

        SFL(SeedSpace()).save(path)
        with pytest.raises(ValueError, match=r"curriculum\.npz"):
            shared.load(path)
        assert are_identical(shared.state(), unshared.state())


def test_worker_relabels_and_scouts_on_the_shared_curriculum():
    with SharedCurriculum(PLR(hindsight=0.25, seed=0)) as shared:
        play_episodes(create_worker_env(shared), 20)
        worker = create_worker_env(copy.copy(shared))
        expected = shared.apply(
            lambda curriculum: curriculum.hindsight_buffer.relabeled(8, 0).actions
        )
        assert len(expected) and are_identical(worker.relabeled(8, seed=0).actions, expected)
        assert len(worker.counterfactual(20).actions)
        worker.scout(lambda observations, is_first: np.zeros(len(is_first), int), episodes=6)
        assert shared.stats()["episodes"] == 26


def test_worker_vector_env_batches_its_calls():
    class CountingPLR(PLR):
        def sample(self, n):
            sizes["sample"].append(n)
            return super().sample(n)

        def update(self, episodes):
            sizes["update"].append(episodes.draws.size)
            super().update(episodes)

    sizes, episode_count, rng = {"sample": [], "update": []}, 0, np.random.default_rng(0)
    with SharedCurriculum(CountingPLR(seed=0)) as shared:
        envs = gym.make_vec(ENV_ID, 32, max_episode_steps=STEP_LIMIT)
        envs = CurriculumWrapper(envs, copy.copy(shared))
        envs.reset()
        for _ in range(200):
            episode_count += np.logical_or(*envs.step(rng.integers(6, size=32))[2:4]).sum()
        assert 0 <= episode_count - shared.stats()["episodes"] < 4
    assert min(sizes["sample"]) == min(sizes["update"]) == 4


def test_worker_resets_neither_score_nor_reseed_the_curriculum():
    expected = SFL(SeedSpace(), seed=0, trials=2)
    with SharedCurriculum(SFL(SeedSpace(), seed=0, trials=2)) as shared:
        workers = [create_worker_env(copy.copy(shared), "CartPole-v1") for _ in range(2)]
        ids = [env.reset(seed=seed)[1]["problem_id"] for seed in (7, 7, None) for env in workers]
        assert ids == [expected.sample(1).ids[0] for _ in range(6)]
        assert shared.stats()["episodes"] == 0
        shared.seed(3), expected.seed(3)
        assert workers[0].reset()[1]["problem_id"] == expected.sample(1).ids[0]


def test_first_bound_space_is_kept_and_must_match_the_env():
    with SharedCurriculum(PLR()) as shared:
        early, late = copy.copy(shared), copy.copy(shared)
        with pytest.raises(ValueError, match="no problem space yet"):
            early.stats()
        early.bind(AtlasSpace(max_size=25)), late.bind(AtlasSpace())
        assert late.space.limits.max_size == 25
        with pytest.raises(ValueError, match="needs an ATLAS environment with"):
            create_worker_env(late)


def test_local_space_class_is_sent_by_value_and_keeps_its_closure_in_the_owner():
    level = [1]

    class LevelSpace(ProblemSpace):
        def sample(self, n, rng):
            return np.full(n, level[0])

    with SharedCurriculum(SFL(LevelSpace(), scouted=True)) as shared:
        with fork_process(lambda pipe: pipe.send(shared.space.example.dtype)) as (_, receive):
            assert receive() == shared.space.example.dtype == int
        level[0] = 2
        assert shared.apply(lambda curriculum: curriculum.space.sample(1, None)) == [2]


def test_worker_killed_during_a_call_does_not_block_others():
    is_scoring, may_resume = threading.Event(), threading.Event()

    def compute_blocking_score(episodes, history):
        is_scoring.set()
        assert may_resume.wait(TIMEOUT)
        return episodes.returns

    with SharedCurriculum(PLR(SeedSpace(), score=compute_blocking_score)) as shared:
        with fork_process(lambda pipe: report_episodes(shared)):
            assert is_scoring.wait(TIMEOUT)
        may_resume.set()
        with fork_process(lambda pipe: pipe.send(report_episodes(shared) or shared.stats())) as (
            _,
            receive,
        ):
            assert receive()["episodes"] == 2  # the killed worker's request was complete


def test_stalled_or_unauthenticated_workers_do_not_block_others():
    with SharedCurriculum(PLR(SeedSpace())) as shared:
        with (
            Client(shared._address),
            Client(shared._address, authkey=shared._key) as stalled_client,
        ):
            os.write(stalled_client.fileno(), b"\0\0")  # half of the 4-byte length header
            with pytest.raises(multiprocessing.AuthenticationError):
                Client(shared._address, authkey=b"another")
            report_episodes(copy.copy(shared))
        assert shared.stats()["episodes"] == 1
        assert Path(shared._address).parent.stat().st_mode & 0o077 == 0


def test_workers_detect_owner_exit_despite_forked_socket_copies(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def run_worker(shared, pipe, connected, has_sibling):
        shared.is_bound or connected.set()
        has_sibling.wait(TIMEOUT)
        for function in (lambda curriculum: os.kill(os.getpid(), signal.SIGKILL), repr):
            try:
                shared.apply(function)  # the owner exits during the first call
            except ConnectionError as error:
                pipe.send(str(error))

    def run_owner(pipe):
        shared, connected, has_sibling = SharedCurriculum(PLR()), FORK.Event(), FORK.Event()
        worker = FORK.Process(target=run_worker, args=[shared, pipe, connected, has_sibling])
        worker.start()
        connected.wait(TIMEOUT)
        sibling = FORK.Process(target=signal.pause)
        sibling.start()
        pipe.send(sibling.pid)
        has_sibling.set()
        worker.join()

    with fork_process(run_owner) as (owner, receive):
        sibling = receive()
        try:
            error_messages = receive(), receive()
        finally:
            os.kill(sibling, signal.SIGKILL)
    assert all(f"process {owner.pid} cannot be reached" in message for message in error_messages)


def test_only_the_owner_closes_and_it_releases_all_resources():
    threads = set(threading.enumerate())
    with SharedCurriculum(PLR(SeedSpace())) as shared:
        worker = copy.copy(shared)
        worker.close()
        with fork_process(lambda pipe: pipe.send(shared.close())) as (_, receive):
            receive()
        report_episodes(worker)
    shared.close()
    assert set(threading.enumerate()) <= threads and not Path(shared._address).parent.exists()
    for curriculum in (shared, worker):
        with pytest.raises(ConnectionError, match="has been closed"):
            curriculum.stats()


def test_call_after_an_interrupt_does_not_read_the_stale_response():
    def interrupt_caller(curriculum):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return "stale"

    def run_worker(pipe):
        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        with SharedCurriculum(PLR()) as owner:
            shared = copy.copy(owner)
            with pytest.raises(KeyboardInterrupt):
                shared.apply(interrupt_caller)
            response = shared.apply(lambda curriculum: "fresh")
        pipe.send(response)

    with fork_process(run_worker) as (_, receive):
        assert receive() == "fresh"


def test_threads_may_share_a_copy():
    with SharedCurriculum(PLR(SeedSpace())) as owner, ThreadPoolExecutor(4) as pool:
        sizes = [draws.size for draws in pool.map(copy.copy(owner).sample, range(100))]
    assert sizes == list(range(100))


def test_errors_propagate_to_the_caller_and_the_curriculum_stays_usable():
    class UnpicklableError(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def raise_unpicklable_error(curriculum):
        raise UnpicklableError("not ", "picklable")

    with SharedCurriculum(PLR(SeedSpace(), score=lambda *_: [np.nan])) as owner:
        shared = copy.copy(owner)
        with pytest.raises(ValueError, match="scores must be finite") as caught:
            report_episodes(shared)
        assert "plr.py" in caught.value.__notes__[0]
        with pytest.raises(RuntimeError, match="UnpicklableError: not picklable"):
            shared.apply(raise_unpicklable_error)
        with pytest.raises(TypeError, match="pickle"):
            shared.apply(lambda curriculum: threading.Lock())
        assert shared.stats()["episodes"] == 0


def test_invalid_argument_or_worker_process_raises():
    with SharedCurriculum(PLR()) as shared:
        for invalid_argument in (PLR, None, shared):
            with pytest.raises(ValueError, match="not shared yet"):
                SharedCurriculum(invalid_argument)
    with FORK.Pool(1) as pool, pytest.raises(RuntimeError, match="in the main process"):
        pool.apply(SharedCurriculum, [PLR()])
