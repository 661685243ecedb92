"""Three agents with one task and one reward, on problems that a curriculum chooses and edits."""

import gym_atlas
from gym_atlas.wrappers import Mutation


def main(steps=200_000):
    team = gym_atlas.parallel_env(
        num_agents=3, rooms=(1, 2), task_length=(1, 3), max_episode_steps=100, render_mode="ansi"
    )
    env = Mutation(team, warm_up=32)
    for seed, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(seed)

    observations, _ = env.reset(seed=0)
    for _ in range(steps):
        # A policy goes here. The spaces are equal, so one network can serve every agent.
        actions = {agent: env.action_space(agent).sample() for agent in observations}
        observations, _rewards, _terminations, _truncations, _infos = env.step(actions)
        if not env.agents:
            observations, _ = env.reset()

    print(env.render())
    stats = env.stats()
    print({name: round(stats[name], 2) for name in ("episodes", "size", "solved", "generation")})


if __name__ == "__main__":
    main()
