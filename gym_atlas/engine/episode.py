"""Reset and step of one environment. A step updates the grid, then the reward machine."""

from gym_atlas.engine.physics import apply_action, load_level
from gym_atlas.engine.state import (
    NO_HORIZON,
    PER_EDGE,
    UNSHAPED,
    EngineConfig,
    EnvStates,
    StepOutputs,
)
from gym_atlas.engine.triggers import (
    add_trigger,
    clear_triggers,
    initialise_pair_flag,
    is_triggered,
    update_pair_flag,
)
from gym_atlas.engine.visibility import NO_FIRING_EDGE, find_firing_edge, write_view
from gym_atlas.levels.tiles import LAVA
from gym_atlas.problems.batch import ProblemBatch, copy_cells
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.packed import (
    DEAD_DISTANCE,
    SOURCE,
    TARGET,
    count_edges,
    find_outgoing_edges,
    measure_distances,
)
from gym_atlas.utils.jit import Array, Record, device, force_inline

POTENTIAL_DECAY = 0.9
HORIZON_REWARD_DECAY = 0.9  # the fraction of the final reward lost by the horizon, as in MiniGrid


@device
def begin_episode(
    env_states: EnvStates, problems: ProblemBatch, env_index: int, rules: EngineConfig
) -> None:
    """Start an episode on the problem in row `env_index` of `problems`."""
    env_state = env_states.status[env_index]
    load_level(
        env_state,
        env_states.grids[env_index],
        problems.grids[env_index],
        problems.headers[env_index],
        rules,
    )

    edges, distances = env_states.edges[env_index], env_states.distances[env_index]
    measure_distances(edges, ACCEPT, distances)
    env_states.shaped_rewards[env_index] = 0.0
    for edge in range(count_edges(edges)):
        bonus = compute_shaping_reward(
            distances[edges[edge, SOURCE]], distances[edges[edge, TARGET]], rules
        )
        env_states.shaped_rewards[env_index, edge] = env_states.rewards[env_index, edge] + bonus

    env_state.is_burnt = False
    enter_state(START, env_states, env_index)
    step_machine(
        env_states, env_index, rules
    )  # the reward machine steps once at reset, without reward
    initialise_pair_flag(env_state, env_states.grids[env_index], rules.stride)
    env_state.steps = 0
    env_state.task_return = 0.0


@force_inline
def step_episode(
    env_states: EnvStates, env_index: int, action: int, rules: EngineConfig, image: Array
) -> float:
    """Apply an action, write the new view into a flat image, and return the reward."""
    env_state, grid = env_states.status[env_index], env_states.grids[env_index]
    if apply_action(env_state, grid, rules.stride, action):
        update_pair_flag(env_state, grid, rules.stride)
    write_view(env_state, grid, rules, image)

    distance, reward = env_state.distance, env_state.self_loop_reward
    if is_triggered(env_state, grid, rules):
        reward = step_machine(env_states, env_index, rules)
    return record_step(env_state, distance, reward, rules)


@force_inline
def record_step(
    env_state: Record, distance_before: int, reward: float, rules: EngineConfig
) -> float:
    """Count a step and add its unshaped `reward` to the return. Return the shaped reward."""
    env_state.steps += 1
    env_state.task_return += reward
    if rules.reward_mode != UNSHAPED:
        reward += compute_shaping_reward(distance_before, env_state.distance, rules)
    return reward


@force_inline
def is_terminal(env_state: Record, rules: EngineConfig) -> bool:
    """Return whether the task is accepted, the agent is in lava, or a dead state ends it."""
    has_failed = env_state.is_burnt | (
        rules.end_on_dead_state & (env_state.distance == DEAD_DISTANCE)
    )
    return bool((env_state.state == ACCEPT) | has_failed)


@force_inline
def write_step_outputs(
    env_state: Record, env_index: int, reward: float, rules: EngineConfig, out: StepOutputs
) -> bool:
    """Write an environment's scalar outputs. Return whether its episode has ended."""
    # A problem that accepts at reset ends on its first step, like any other episode.
    terminated = is_terminal(env_state, rules) & (env_state.steps > 0)
    truncated = env_state.steps >= rules.max_steps
    out.direction[env_index] = env_state.direction
    out.rm_state[env_index] = env_state.state
    out.reward[env_index] = reward
    out.terminated[env_index] = terminated
    out.truncated[env_index] = truncated
    out.success[env_index] = terminated & (env_state.state == ACCEPT)
    return bool(terminated | truncated)


@device
def write_machine_outputs(env_states: EnvStates, start: int, stop: int, out: StepOutputs) -> None:
    """Write the reward machine observations of the environments in `range(start, stop)`."""
    copy_cells(out.rm_edges[start:stop], env_states.edges[start:stop])
    copy_cells(out.rm_literals[start:stop], env_states.literals[start:stop])
    copy_cells(out.rm_rewards[start:stop], env_states.shaped_rewards[start:stop])


@device
def compute_shaping_reward(distance_before: int, distance_after: int, rules: EngineConfig) -> float:
    """Return the shaping term of a step between states at these distances from acceptance."""
    if rules.reward_mode == UNSHAPED:
        return 0.0
    if rules.reward_mode == PER_EDGE:
        is_dead_state = distance_after == DEAD_DISTANCE
        return 0.0 if is_dead_state else rules.edge_bonus * (distance_before - distance_after)
    return rules.shaping_discount * _compute_potential(distance_after) - _compute_potential(
        distance_before
    )


@device
def _compute_potential(distance: int) -> float:
    # Zero wherever an episode can terminate, so that shaping preserves the optimal policy.
    return 0.0 if distance == 0 or distance == DEAD_DISTANCE else POTENTIAL_DECAY**distance


@device
def step_machine(env_states: EnvStates, env_index: int, rules: EngineConfig) -> float:
    """Take at most one edge of the reward machine, and return the unshaped reward."""
    env_state = env_states.status[env_index]
    if env_state.is_burnt or env_states.grids[env_index, env_state.position] == LAVA:
        return mark_lava_failure(env_state)
    start, stop = find_outgoing_edges(env_states.edges[env_index], env_state.state)
    edge = find_firing_edge(
        env_states.literals[env_index], start, stop, env_state, env_states.grids[env_index], rules
    )
    return take_edge(edge, env_states, env_index, rules)


@force_inline
def mark_lava_failure(env_state: Record) -> float:
    """Mark the episode as failed in lava. The reward machine does not step, and the reward is 0."""
    env_state.is_burnt, env_state.distance = True, DEAD_DISTANCE
    env_state.self_loop_reward = 0.0
    return 0.0


@force_inline
def take_edge(edge: int, env_states: EnvStates, env_index: int, rules: EngineConfig) -> float:
    """Take `edge`, or keep the state if it is NO_FIRING_EDGE. Return the unshaped reward."""
    env_state = env_states.status[env_index]
    if edge == NO_FIRING_EDGE:
        return float(env_state.self_loop_reward)
    enter_state(env_states.edges[env_index, edge, TARGET], env_states, env_index)
    reward = float(env_states.rewards[env_index, edge])
    if env_state.state == ACCEPT and rules.reward_horizon != NO_HORIZON:
        reward *= 1 - HORIZON_REWARD_DECAY * min((env_state.steps + 1) / rules.reward_horizon, 1.0)
    return reward


@device
def enter_state(state: int, env_states: EnvStates, env_index: int) -> None:
    """Set the reward machine's state, with its distance, self-loop reward and triggers."""
    env_state = env_states.status[env_index]
    env_state.state = state
    env_state.distance = env_states.distances[env_index, state]
    env_state.self_loop_reward = 0.0
    clear_triggers(env_state)
    start, stop = find_outgoing_edges(env_states.edges[env_index], state)
    for edge in range(start, stop):
        if env_states.edges[env_index, edge, TARGET] == state:
            env_state.self_loop_reward = env_states.rewards[env_index, edge]
        add_trigger(env_state, env_states.literals[env_index, edge])
