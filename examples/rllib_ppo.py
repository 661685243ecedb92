"""RLlib's PPO, with two runners that feed one curriculum in a Ray actor."""

from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env

from gym_atlas.wrappers.adapters.rllib import RayCurriculum, env_creator, local_ray
from gym_atlas.wrappers.curricula import ACCEL

BATCH_SIZE = 2048
ENV_CONFIG = {"observation": "features", "max_episode_steps": 64}


def main(steps=200_000):
    with local_ray(num_cpus=2), RayCurriculum(ACCEL()) as shared:
        register_env("atlas", env_creator("gym_atlas:Atlas-OneRoom-v0", shared))
        config = (
            PPOConfig()
            .environment("atlas", env_config=ENV_CONFIG)
            .env_runners(
                num_env_runners=2,
                num_envs_per_env_runner=16,
                gym_env_vectorize_mode="vector_entry_point",
            )
            .training(
                train_batch_size_per_learner=BATCH_SIZE, minibatch_size=512, num_epochs=2, lr=1e-3
            )
        )
        algorithm = config.build_algo()
        for _ in range(steps // BATCH_SIZE):
            metrics, stats = algorithm.train()["env_runners"], shared.stats()
            # The curriculum has received every episode, except at most one pending per runner.
            assert 0 <= metrics["num_episodes_lifetime"] - stats["episodes"] <= 2
            print(f"return {metrics['episode_return_mean']:.2f}, buffer of {stats['size']}")
        algorithm.stop()


if __name__ == "__main__":
    main()
