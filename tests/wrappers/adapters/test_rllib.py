"""A curriculum in a Ray actor. `examples/rllib_ppo.py` trains on it with two remote runners."""

import copy
import ipaddress
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from cases import are_identical

from gym_atlas.wrappers import CurriculumWrapper
from gym_atlas.wrappers.curricula import ACCEL, PLR

ray = pytest.importorskip("ray")

import psutil  # noqa: E402  # Ray's own copy
from ray.rllib.algorithms.ppo import PPOConfig  # noqa: E402
from ray.tune import register_env  # noqa: E402

from gym_atlas.wrappers.adapters.rllib import RayCurriculum, env_creator, local_ray  # noqa: E402

ENV_ID = "gym_atlas:Atlas-OneRoom-v0"
ENV_CONFIG = {"observation": "features", "max_episode_steps": 12}
SETTINGS = {"warm_up": 1, "replay": 0.5, "hindsight": 0.25, "seed": 0}


@pytest.fixture(scope="class")
def ray_curriculum(tmp_path_factory):
    """Ray and an actor are slow to start, so the tests share them."""
    with local_ray(num_cpus=1), RayCurriculum(ACCEL(**SETTINGS)) as shared:
        env_creator(ENV_ID, shared)(ENV_CONFIG)
        shared.save(initial_path := tmp_path_factory.mktemp("ray") / "fresh.npz")
        yield shared, initial_path


@pytest.fixture
def shared(ray_curriculum):
    shared, initial_path = ray_curriculum
    shared.load(initial_path)
    return shared


class TestOnRay:
    def test_ray_worker_draws_match_an_unshared_curriculum(self, shared):
        def collect_problem_ids(curriculum):
            env, ids = CurriculumWrapper(gym.make(ENV_ID, **ENV_CONFIG), curriculum), []
            for _ in range(30):
                ids.append(env.reset()[1]["problem_id"])
                env.step(2)
            return ids

        @ray.remote
        def run_worker(shared, copied):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                ids = collect_problem_ids(shared)
                try:
                    collect_problem_ids(copied)
                except RuntimeError as error:
                    return ids, str(error), [str(record.message) for record in caught]

        ids, error, (warning,) = ray.get(run_worker.remote(shared, PLR()))
        reference = ACCEL(**SETTINGS)
        assert ids == collect_problem_ids(reference) and are_identical(
            shared.state(), reference.state()
        )
        assert are_identical(
            shared.sample(50), reference.sample(50)
        )  # the worker's scores count here

        assert "copied into a worker" in error and "RayCurriculum" in error
        assert "that worker's episodes alone" in warning

    @pytest.mark.filterwarnings("ignore:.*Overriding environment rllib:UserWarning")
    @pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
    def test_ppo_updates_and_every_episode_is_scored(self, shared, mode, tmp_path, monkeypatch):
        monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))
        register_env("atlas", env_creator(ENV_ID, shared))
        algorithm = (
            PPOConfig()
            .environment("atlas", env_config=ENV_CONFIG)
            .env_runners(num_env_runners=0, num_envs_per_env_runner=4, gym_env_vectorize_mode=mode)
            .training(train_batch_size_per_learner=128, minibatch_size=128, num_epochs=1)
            .debugging(seed=0)
            .build_algo()
        )
        before = copy.deepcopy(algorithm.get_module().get_state())
        episode_count = algorithm.train()["env_runners"]["num_episodes_lifetime"]
        after = algorithm.get_module().get_state()
        algorithm.stop()
        assert shared.stats()["episodes"] == episode_count >= 8
        assert all(np.isfinite(weights).all() for weights in after.values()) and not are_identical(
            before, after
        )

    def test_errors_keep_their_type(self, shared):
        with pytest.raises(ValueError, match="n must be"):
            shared.sample(-1)
        with pytest.raises(RuntimeError, match="running already"), local_ray(1):
            pass

    def test_ray_uses_only_loopback_and_starts_no_dashboard(self, shared):
        children = psutil.Process().children(recursive=True)
        processes = [process for process in children if process.status() != psutil.STATUS_ZOMBIE]
        commands = " ".join(word for process in processes for word in process.cmdline())
        assert "raylet" in commands and "dashboard.py" not in commands
        endpoints = [
            endpoint
            for process in processes
            for connection in process.net_connections()
            for endpoint in connection[3:5]
            if endpoint
        ]
        addresses = {
            ipaddress.ip_address(endpoint.ip.removeprefix("::ffff:")) for endpoint in endpoints
        }
        assert addresses and all(address.is_loopback for address in addresses)

    def test_only_the_owner_closes_the_actor_and_copies_then_raise(self, shared):
        """Must run last, since it terminates the shared actor."""
        checkpoint = pickle.dumps(shared)
        pickle.loads(checkpoint).close()
        assert shared.stats()["episodes"] == 0
        shared.close()
        with pytest.raises(ConnectionError, match="has been closed"):
            pickle.loads(checkpoint).stats()


def test_ray_is_never_started_implicitly(monkeypatch):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    with pytest.raises(RuntimeError, match="start Ray"):
        RayCurriculum(PLR())
    with pytest.raises(ValueError, match="num_cpus"), local_ray(0):
        pass
