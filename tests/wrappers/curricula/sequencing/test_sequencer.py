"""Tests of `TaskSequencer`, its source generators, and `PPOLearner`."""

from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import pytest
from cases import FETCH, FETCH_PLAN

from gym_atlas import Problem, RewardMachine, solve
from gym_atlas.baselines.ppo_learner import SMALL_ROUNDS, PPOLearner
from gym_atlas.baselines.sarsa.agent import Sarsa
from gym_atlas.key_lock import TARGET, Layout, Subgoal
from gym_atlas.wrappers.curricula import (
    AtlasSources,
    KeyLockSources,
    Samples,
    TaskSequencer,
    Verdict,
)

STATES = np.arange(10)


@dataclass
class StubLearner:
    """Learns a task after `required_steps` of training, if it knows the task's `prerequisites`."""

    prerequisites: object = lambda task: {task - 1} - {0}
    required_steps: int = 1
    visits: object = lambda task: STATES
    changes: object = lambda task: STATES
    known_tasks: frozenset = frozenset()
    trained_steps: int = 0
    log: list = field(default_factory=list)  # shared between copies

    def copy(self):
        return replace(self, trained_steps=0)

    def train(self, task, steps):
        self.log.append((task, steps))
        self.trained_steps += steps
        if (
            self.prerequisites(task) <= self.known_tasks
            and self.trained_steps >= self.required_steps
        ):
            self.known_tasks |= {task}
        return Samples(steps, self.visits(task))

    def act(self, samples):
        actions = np.zeros(len(samples.states))
        for task in self.known_tasks:
            actions += np.isin(samples.states, self.changes(task))
        return actions

    def evaluate(self, task):
        return Verdict(task in self.known_tasks, self.trained_steps, steps=7)


def get_previous_task(task, samples, rng):
    return [task - 1] if task > 1 else []


def create_source_function(**sources):
    return lambda task, samples, rng: sources.get(task, "")


def create_prerequisites(**prerequisites):
    return lambda task: set(prerequisites.get(task, ""))


@pytest.mark.parametrize("target", range(1, 7))
def test_chain_of_prerequisites_is_learned_in_order(target):
    learner = StubLearner()
    result = TaskSequencer(get_previous_task).run(learner, target)
    assert result.is_solved and result.tasks == list(range(1, target + 1))
    assert result.learner.known_tasks == set(result.tasks) and not learner.known_tasks


def test_cost_includes_the_steps_of_all_learner_copies():
    learner = StubLearner()
    result = TaskSequencer(get_previous_task, budget=100).run(learner, 4)
    trained = sum(steps for _, steps in learner.log)
    assert (result.trials, result.evaluation_steps) == (len(learner.log), 7 * len(learner.log))
    assert result.cost == trained + result.evaluation_steps
    assert result.kept_steps == 400 and result.discarded_steps == trained - 400 > 0


def test_the_budget_grows_and_learning_resumes():
    learner = StubLearner(required_steps=250)
    result = TaskSequencer(get_previous_task, budget=100, growth=80).run(learner, 2)
    assert [stage.steps for stage in result.stages] == [260, 260]
    assert [steps for task, steps in learner.log if task == 1] == [100, 80, 80]


def test_source_with_the_largest_policy_change_above_epsilon_is_chosen():
    learner = StubLearner(
        create_prerequisites(T="b"), changes=lambda task: STATES[: {"a": 2, "b": 5, "c": 3}[task]]
    )
    search = {"sources": create_source_function(T="abc"), "max_steps": 10_000}
    assert TaskSequencer(**search).run(learner, "T").tasks == ["b", "T"]
    assert not TaskSequencer(**search, epsilon=0.5).run(learner, "T").is_solved


def test_unsolved_sources_are_tried_by_overlap_and_dropped_without_it():
    visited = {"a": STATES[:3].astype(np.uint8), "b": 1.0 * STATES[:6], "c": STATES + 10}
    learner = StubLearner(
        create_prerequisites(T="!", a="!", b="!", c="!"), visits=lambda t: visited.get(t, STATES)
    )
    requested_tasks = []

    def get_sources(task, samples, rng):
        requested_tasks.append(task)
        return "abc" * (task == "T")

    TaskSequencer(get_sources, max_steps=2100).run(learner, "T")
    assert requested_tasks == ["T", "b", "a"]


def test_failed_branch_does_not_affect_the_result():
    # "x" is learned while decomposing "a", which is still unsolvable afterwards.
    learner = StubLearner(create_prerequisites(T="b", a="!", b="y", m="!"))
    result = TaskSequencer(create_source_function(T="ab", a="m", m="x", b="y")).run(learner, "T")
    assert result.tasks == ["y", "b", "T"] and ("x", 500) in learner.log
    assert result.learner.known_tasks == {"y", "b", "T"}


def test_search_terminates_on_max_depth_cycles_and_unsolvable_targets():
    result = TaskSequencer(get_previous_task, max_depth=1, max_steps=20_000).run(StubLearner(), 4)
    assert not result.is_solved and result.tasks == [4] and result.stages[-1].steps is None
    assert 19_000 < result.cost <= 20_000 + 7
    learner = StubLearner(lambda task: {"!"})
    TaskSequencer(create_source_function(T="aabT", a="bT", b="a"), max_steps=1600).run(learner, "T")
    assert [task for task, _ in learner.log] == ["T", "a", "b"]


def test_budget_grows_every_growth_interval_stages():
    task_ids = count(1)
    sequencer = TaskSequencer(lambda *_: [next(task_ids)], growth_interval=3, threshold=1200)
    result = sequencer.run(StubLearner(lambda task: set()), 0)
    assert result.is_solved
    assert [stage.steps for stage in result.stages] == [500] * 3 + [1000] * 3 + [1500]


class WrongShapeLearner(StubLearner):
    def act(self, samples):
        return np.zeros(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TaskSequencer([1]), "sources must be"),
        (lambda: TaskSequencer(get_previous_task, budget=0), "budget"),
        (lambda: TaskSequencer(get_previous_task, max_steps=10), "max_steps"),
        (lambda: TaskSequencer(get_previous_task, epsilon=2), "epsilon"),
        (
            lambda: TaskSequencer(get_previous_task).run(object(), 1),
            "copy, train, act and evaluate",
        ),
        (lambda: TaskSequencer(get_previous_task).run(StubLearner(), [1]), "hashable"),
        (
            lambda: TaskSequencer(get_previous_task).run(StubLearner(visits=lambda _: []), 1),
            "one state or more",
        ),
        (
            lambda: TaskSequencer(get_previous_task).run(StubLearner(visits=lambda _: [{0}]), 3),
            "Python objects",
        ),
        (
            lambda: TaskSequencer(get_previous_task).run(WrongShapeLearner(), 2),
            "must return 10 actions",
        ),
        (lambda: AtlasSources(edits=["remove_wal"]), "did you mean"),
        (lambda: AtlasSources()(FETCH, Samples(1, STATES), None), "actions and lengths"),
        (lambda: KeyLockSources()(TARGET, Samples(1, STATES), None), "have values"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_key_lock_sources_are_simpler_or_have_subgoals():
    layout = Layout.parse("A . K . L\n. . . . .\nO . . . .")
    states, values = np.array([[0, 0, 0], [0, 1, 0], [1, 1, 1]]), np.array([900, 50, 300.2])
    sources = KeyLockSources()(layout, Samples(1, states, values=values), None)
    assert [source.rows for source in sources[:-1]] == [
        ("A...L", ".....", "O...."),
        ("A.K..", ".....", "O...."),
        ("A.K.L", ".....", "....."),
        ("A.K.L", "O...."),
        ("AKL", "...", "O.."),
    ]
    assert sources[-1] == replace(layout, subgoals=(Subgoal(1, 1, True, 300),))
    # Without its empty columns, the target would have no way around the pit.
    sources = KeyLockSources()(TARGET, Samples(1, states, values=0 * values), None)
    assert {len(source.rows[0]) for source in sources} == {10}


def test_key_lock_search_is_reproducible_and_its_stages_rebuild_the_learner():
    sequencer = TaskSequencer(KeyLockSources(), threshold=700, seed=0)
    learner = Sarsa("rope", seed=101)
    result, repeated = (sequencer.run(learner, TARGET) for _ in range(2))
    assert result.is_solved and len(result.stages) > 1
    assert (result.stages, result.cost) == (repeated.stages, repeated.cost)
    for stage in result.stages:
        learner.train(stage.problems[0], stage.steps)
    assert learner.evaluate(TARGET) == result.learner.evaluate(TARGET)
    assert learner.evaluate(TARGET).score > 700


def test_atlas_sources_have_shorter_plans_and_include_the_splits():
    rng = np.random.default_rng(0)
    samples = Samples(2, STATES, actions=np.array([FETCH_PLAN[:2]]), lengths=np.array([2]))
    sources = AtlasSources(count=20)(FETCH, samples, rng)
    assert len(set(sources)) == len(sources) > 3
    assert all(0 < len(solve(source).actions) < len(FETCH_PLAN) for source in sources)
    assert Problem(FETCH.level, RewardMachine.chain("carrying_key")) in sources
    assert any(source.level.pocket != FETCH.level.pocket for source in sources)
    assert len(AtlasSources(count=2)(FETCH, samples, rng)) == 2


def test_ppo_learner_copy_trains_independently_stops_early_and_counts_steps():
    config = replace(SMALL_ROUNDS, envs=64, rollout_steps=8, max_episode_steps=8)
    learner, task = (
        PPOLearner(config, success=0.8),
        replace(FETCH, task=RewardMachine.parse("carrying_key")),
    )
    trained = learner.copy()
    samples = trained.train(task, 50_000)
    assert samples.steps < 50_000 and (samples.steps - samples.actions.size) % (64 * 8) == 0
    assert trained.evaluate(task).score > 0.7
    verdict = learner.evaluate(task)
    assert not verdict.is_solved and verdict.steps == 32 * 8
    assert np.array_equal(learner.act(samples), learner.copy().act(samples))
    assert (learner.act(samples) != trained.act(samples)).mean() > 0.1
    # The next task starts from these weights.
    trained.train(task, 1)
    assert trained.evaluate(task).score > 0.7
