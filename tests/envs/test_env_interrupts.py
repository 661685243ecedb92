"""A KeyboardInterrupt at any bytecode leaves environments and planners usable."""

import itertools
import pickle
import signal
import sys
from functools import partial

import gymnasium as gym
import numba
import numpy as np
import pytest

from gym_atlas import Level, Problem, RewardMachine, solve
from gym_atlas.envs.team.env import TeamEnv
from gym_atlas.key_lock import Layout
from gym_atlas.planner import Expert, Planner
from gym_atlas.problems.batch import ProblemBatch

ENV_ID = "Atlas-OneRoom-v0"


def call_with_interrupt(function, bytecode_index, traces_numpy):
    """Raise KeyboardInterrupt at a bytecode of `function`. Return whether it was reached."""
    counter = itertools.count()

    def trace_opcodes(frame, event, argument):
        if not traces_numpy and frame.f_globals.get("__name__", "").startswith("numpy"):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(counter) == bytecode_index:
            raise KeyboardInterrupt
        return trace_opcodes

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before `settrace`
    try:
        sys.settrace(trace_opcodes)
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


def check_every_bytecode(create_object, operation, record_results, traces_numpy=False):
    """Interrupt `operation` at each bytecode; `record_results` must match a new object's."""
    expected, target = pickle.dumps(record_results(create_object())), create_object()
    record_results(target)
    operation(target)  # loads the kernels
    for index in itertools.count():
        assert pickle.dumps(record_results(target)) == expected, f"after bytecode {index - 1}"
        if not call_with_interrupt(partial(operation, target), index, traces_numpy):
            break
    assert index > 30


def get_action(env):
    if isinstance(env.unwrapped, TeamEnv):
        return dict.fromkeys(env.unwrapped.names, 2)
    space = env.action_space
    return np.ones(space.shape, space.dtype)


def create_vector_env(env_id, mode, **keywords):
    return gym.make_vec(env_id, 2, autoreset_mode=mode, max_episode_steps=2, **keywords)


FACTORIES = {
    "single": partial(gym.make, ENV_ID),
    "solvable": partial(gym.make, ENV_ID, solvable_only=True, max_episode_steps=9),
    "team": partial(TeamEnv, 2, rooms=1),
    "point mass": partial(gym.make, "Atlas-PointMass-v0"),
} | {
    f"{env_id} {mode}": partial(create_vector_env, env_id, mode)
    for env_id in (ENV_ID, "Atlas-PointMass-v0")
    for mode in ("next_step", "same_step", "disabled")
}


@pytest.mark.parametrize("name", FACTORIES)
def test_reset_restores_an_interrupted_environment(name):
    def step_and_reset(env):
        for _ in range(2 if "next_step" in name else 1):
            env.step(get_action(env))
        env.reset()

    def record_results(env):
        return env.reset(seed=5), env.step(get_action(env))

    check_every_bytecode(FACTORIES[name], step_and_reset, record_results)


def test_an_interrupted_threaded_step_restores_the_thread_count():
    envs = create_vector_env(ENV_ID, "next_step", num_threads=2)
    thread_count = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        envs.reset(seed=0)
        check_every_bytecode(
            lambda: envs,
            lambda _: envs.step([0, 0]),
            lambda _: (envs.reset(seed=5), envs.step([1, 2]), numba.get_num_threads()),
        )
    finally:
        numba.set_num_threads(thread_count)


@pytest.mark.parametrize("block_bytes", [2**16, 2**6], ids=["blocks", "single arrays"])
def test_an_interrupt_does_not_exhaust_the_output_buffers(block_bytes, monkeypatch):
    monkeypatch.setattr("gym_atlas.engine.buffers._BLOCK_ROWS", 2)
    monkeypatch.setattr("gym_atlas.engine.buffers._LARGE_BYTES", block_bytes)

    def step_twice(envs):
        envs.step([0, 0])
        envs.step([0, 0])

    check_every_bytecode(
        partial(gym.make_vec, ENV_ID, 2),
        step_twice,
        lambda envs: (envs.reset(seed=5), envs.step([1, 2])),
        traces_numpy=True,
    )


def test_key_lock_keeps_its_layout_and_packed_layout_consistent():
    other_layout = Layout.parse("A K")

    def switch_layouts(env):
        env.reset(options={"problem": other_layout})
        env.step(1)
        env.reset()

    for options in (None, {"problem": other_layout}):
        check_every_bytecode(
            partial(gym.make, "Atlas-KeyLock-v0", layout=Layout.parse("K A L")),
            switch_layouts,
            lambda env, options=options: (env.reset(seed=0, options=options), env.step(1)),
        )


def test_expert_discards_the_plan_of_an_interrupted_call():
    def create_pair():
        env = gym.make(ENV_ID)
        return env, Expert(env)

    def act_after_reset(pair):
        pair[0].reset(seed=1)
        pair[1].act()

    def record_results(pair):
        env, expert = pair
        actions = []
        env.reset(seed=1)
        for _ in range(3):
            actions.append(expert.act())
            env.step(actions[-1])
        return actions

    check_every_bytecode(create_pair, act_after_reset, record_results)


def test_solve_works_after_an_interrupt():
    problem = Problem(
        Level.parse("# # # # #\n# > . kr #\n# # # # #"), RewardMachine.chain("front_key")
    )
    check_every_bytecode(lambda: problem, solve, lambda problem: solve(problem).actions)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("row_count", [1, 200])
def test_a_signal_interrupts_the_planner_kernel(row_count):
    # The search cannot prove that 30 steps are too few, so it would use its whole budget.
    rows = ["# " * 19, "# > " + ". " * 16 + "#"]
    rows += ["# " + ". og " * 8 + ". #", "# " + ". " * 17 + "#"] * 7 + [
        "# " + ". " * 16 + "kr #",
        "# " * 19,
    ]
    level = Level.parse("\n".join(rows))
    hard, easy = (Problem(level, RewardMachine.chain(name)) for name in ("front_key", "front_ball"))
    batch, budget = ProblemBatch.pack([hard, easy]), 4_000_000 // row_count
    planner = Planner(budget=budget)
    expected = planner.solve(batch, [1])
    jobs = planner.create_jobs(row_count)
    jobs["max_steps"] = 29

    def interrupt_search(signal_number, frame):
        if planner.scratch.frontier.counters["work"][0] > 5000:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, interrupt_search)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
        with pytest.raises(KeyboardInterrupt):
            planner.solve_jobs(batch, [0] * row_count, jobs)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert jobs["work"][-1] == 0  # the kernel did not finish the last row
    np.testing.assert_equal(planner.solve(batch, [1]), expected)
