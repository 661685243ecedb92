"""Named training configs. Modify one with `dataclasses.replace`, or options after `--preset`."""

from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.ppo.update import PPOConfig
from gym_atlas.wrappers.curricula import PLR
from gym_atlas.wrappers.spaces.atlas import DEFAULT_EDITS

_LONG_CURRICULUM = {
    "score": "fading_regret",
    "capacity": 20_000,
    "replay": 0.6,
    "mutation": 0.85,
    "edits_per_child": [2, 12],
    # An edge about an arbitrary object passes the solvability filter as a dead-end branch.
    "edits": [*DEFAULT_EDITS, "insert_state"],
}

PRESETS = {
    "default": TrainConfig(),
    "long": TrainConfig(
        minutes=60,
        curriculum_settings=_LONG_CURRICULUM,
        reward="final",
        env_settings={"rooms": [1, 2, 4, 6, 9], "task_kind": "mixed"},
        max_episode_steps=256,
        agent=AgentConfig(width=256, head_width=128, memory=96, graph_width=48, chart=True),
        ppo=PPOConfig(learning_rate=2e-3, minibatches=8, discount=0.995),
        evaluations=20,
    ),
    "cave": TrainConfig(
        env="Atlas-Cave-v0",
        curriculum="none",
        reward="final",
        max_episode_steps=250,
        ppo=PPOConfig(discount=0.995, gae_lambda=0.95),
        evaluate_on="cave/test",
    ),
    "paper": TrainConfig(
        curriculum="replay",
        curriculum_settings=PLR.paper_settings,
        sampler="independent",
        reward="final",
        env_settings={"end_on_dead_state": False},
        max_episode_steps=512,
        envs=4096,
        rollout_steps=512,
        agent=AgentConfig(
            network="paper", width=64, head_width=256, memory=512, graph_width=128, graph_depth=5
        ),
        ppo=PPOConfig(
            learning_rate=5e-5,
            minibatches=128,
            epochs=4,
            entropy_weight=0.01,
            value_weight=0.25,  # the paper's coefficient of 0.5, on half the squared error
            optimiser="adam",
            annealed_share=0,
            clip_value_loss=True,
            bootstrap_truncated=False,
            adam_beta2=0.999,
            adam_epsilon=1e-5,
        ),
    ),
}
