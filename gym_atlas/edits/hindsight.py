"""Hindsight relabeling: new problems derived from rollouts, which are replayed from actions."""

from gym_atlas.edits.mutation import NO_EDIT, Edit, get_editable_machine, sample_edit
from gym_atlas.edits.tasks import normalise_machine, set_accepting_state, set_start_state
from gym_atlas.engine.episode import begin_episode, step_episode
from gym_atlas.engine.physics import DROP, PICK_UP, TOGGLE, get_cell_offset, store_level
from gym_atlas.engine.sources import SamplerScratch, accepts_at_reset
from gym_atlas.engine.state import EngineConfig, EnvStates
from gym_atlas.engine.visibility import evaluate_proposition
from gym_atlas.levels.tiles import DOORS, MOVABLES
from gym_atlas.problems.batch import ProblemBatch, copy_problem
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.graph_sampler import sample_chain
from gym_atlas.tasks.packed import DEAD_DISTANCE, NO_LITERAL
from gym_atlas.tasks.proposition_sampler import (
    are_overlapping,
    sample_next_proposition,
    sample_unary_proposition,
)
from gym_atlas.tasks.propositions import CARRYING, FRONT
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, Record, device, kernel
from gym_atlas.utils.rng import sample_below, sample_between

MAX_ACHIEVED_LENGTH = 5
# Sampling weights of achieved propositions: the rarer under a random policy, the higher.
_FRONT_WEIGHT, _PICK_UP_WEIGHT, _TOGGLE_WEIGHT, _PAIR_WEIGHT = 1, 2, 4, 16


@kernel
def relabel_batch(
    children: ProblemBatch,
    parents: ProblemBatch,
    actions: Array,
    lengths: Array,
    allowed_edits: int,
    weights: Array,
    chosen_edits: Array,
    env_states: EnvStates,
    rules: EngineConfig,
    scratch: SamplerScratch,
    state_scratch: Array,
    image: Array,
    streams: Array,
) -> None:
    """Derive a child from each parent by one of `allowed_edits`, recorded in `chosen_edits`.

    `env_states` must have been created from `parents`. A row where no edit applies gets NO_EDIT.
    """
    rng = streams[0]
    max_length = min(MAX_ACHIEVED_LENGTH, children.edges.shape[1], state_scratch.shape[1] - 1)
    for row in range(len(chosen_edits)):
        propositions = state_scratch[0, : sample_between(rng, 1, max_length)]
        begin_episode(env_states, parents, row, rules)
        state_at_reset = env_states.status[row].state
        achieved_count = _replay_rollout(
            env_states, row, actions[row, : lengths[row]], propositions, rules, image, rng
        )

        env_state = env_states.status[row]
        applicable_edits = int(achieved_count > 0) << Edit.ACHIEVED.value
        is_intermediate_state = (
            env_state.state not in (START, ACCEPT) and env_state.distance != DEAD_DISTANCE
        )
        if is_intermediate_state and env_state.state != state_at_reset:
            applicable_edits |= 1 << Edit.PRECEDING.value | 1 << Edit.SUCCEEDING.value
        chosen_edits[row] = (
            sample_edit(rng, applicable_edits & allowed_edits, weights)
            if applicable_edits & allowed_edits
            else NO_EDIT
        )

        copy_problem(children, row, parents, row)
        machine = get_editable_machine(children, row, state_scratch)
        if chosen_edits[row] == Edit.PRECEDING:
            set_accepting_state(machine, env_state.state)
        elif chosen_edits[row] == Edit.SUCCEEDING:
            store_level(
                env_state, env_states.grids[row], children.grids[row], children.headers[row], rules
            )
            set_start_state(machine, env_state.state)
        elif chosen_edits[row] == Edit.ACHIEVED:
            sample_chain(machine.edges, machine.rewards, achieved_count, achieved_count, rng)
            machine.literals.reshape(-1)[:] = NO_LITERAL
            for edge in range(achieved_count):
                machine.literals[edge, 0] = propositions[edge]
        normalise_machine(machine)
        if accepts_at_reset(children, row, rules, scratch):
            chosen_edits[row] = NO_EDIT


@device
def _replay_rollout(
    env_states: EnvStates,
    env_index: int,
    actions: Array,
    propositions: Array,
    rules: EngineConfig,
    image: Array,
    rng: Record,
) -> int:
    """Replay a rollout in `len(propositions)` segments, and sample one achieved in each.

    Return the number found. The rollout completes the chain of these propositions, since each edge
    fires no later than the step at which its proposition was sampled.
    """
    env_state, grid = env_states.status[env_index], env_states.grids[env_index]
    found_count, num_segments = 0, len(propositions)
    for segment in range(num_segments):
        total_weight = 0
        start, stop = (
            len(actions) * segment // num_segments,
            len(actions) * (segment + 1) // num_segments,
        )
        for action in actions[start:stop]:
            previous_front_tile = grid[
                env_state.position + get_cell_offset(env_state.direction, rules.stride)
            ]
            step_episode(env_states, env_index, action, rules, image)
            front_tile = grid[
                env_state.position + get_cell_offset(env_state.direction, rules.stride)
            ]
            if front_tile == previous_front_tile or env_state.is_burnt:
                continue
            proposition, weight = _sample_achieved_proposition(action, env_state, grid, rules, rng)
            if weight and not (
                found_count and are_overlapping(proposition, propositions[found_count - 1])
            ):
                total_weight += weight
                if sample_below(rng, total_weight) < weight:
                    propositions[found_count] = proposition
        found_count += total_weight > 0
    return found_count


@device
def _sample_achieved_proposition(
    action: int, agent: Record, grid: Array, rules: EngineConfig, rng: Record
) -> tuple[int, int]:
    """Return a proposition made true by an action that changed the front tile, and its weight."""
    front_cell = agent.position + get_cell_offset(agent.direction, rules.stride)
    front_tile = grid[front_cell]
    if action == PICK_UP:
        return sample_unary_proposition(CARRYING, agent.pocket, rng), _PICK_UP_WEIGHT
    if action == DROP:
        for turn in (-1, 0, 1):
            neighbour = grid[front_cell + get_cell_offset(agent.direction + turn, rules.stride)]
            if has_bit(MOVABLES | DOORS, neighbour):
                pair = sample_next_proposition(front_tile, neighbour, rng)
                return pair, _PAIR_WEIGHT * evaluate_proposition(pair, agent, grid, rules)
    elif has_bit(MOVABLES | DOORS, front_tile):
        return sample_unary_proposition(
            FRONT, front_tile, rng
        ), _TOGGLE_WEIGHT if action == TOGGLE else _FRONT_WEIGHT
    return NO_LITERAL, 0
