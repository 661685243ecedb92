"""Seeded fuzz tests of the parsers, and their size limits.

For any text, the only exception is a ValueError that gives its location. Anything that loads can be
saved and played.
"""

import json
import re
import sys

import pytest
import yaml
from cases import CORRIDOR, FETCH, run_python, run_random_steps, start_episode
from test_files import LEVEL, PROBLEM, TASK
from text_variants import generate_mutants

from gym_atlas import Level, Problem, RewardMachine, load_problems
from gym_atlas.storage.files import MAX_TEXT_BYTES
from gym_atlas.tasks.propositions import NAMES

HIERARCHY = """\
root: main
transitions:
  main:
    u0:
      u0: {reward: -0.1, edges: []}
      u1: {reward: 0.5, edges: [&fetch {formula: [-front_ball], call: fetch}]}
    u1:
      uA: {reward: 1, edges: [*fetch, {formula: [front_door], priority: -1}]}
  fetch:
    u0:
      u1: {reward: 0, edges: [{formula: [front_key]}]}
    u1:
      uA: {reward: 1, edges: [{formula: [carrying_key]}]}
"""
TASK_TEXTS = [
    "carrying_key then avoid front_ball or at_goal until (front_door_open and not front_box)",
    "any_order(front_key, -carrying_ball, next_key_door then front_ball_gray)  # a comment",
]
LIST = """\
version: 1
problems:
  - name: one
    task: carrying_key then front_door
    level: &level |
      # # # # #
      # > kr xr #
      # # # # #
  - {name: two, level: *level, hrm_path: task.yaml}
"""


def load_mutants(read, samples, location_pattern):
    """Return the distinct objects that mutants of `samples` load as, and check every error."""
    loaded, error_count = {}, 0
    for text in generate_mutants(samples, 600):
        try:
            loaded[read(text)] = None
        except ValueError as error:
            assert re.match(location_pattern, str(error)), text
            error_count += 1
    assert len(loaded) > 1 and error_count > 200
    return list(loaded)


def assert_playable(problem):
    env, observation = start_episode(problem, max_episode_steps=8)
    for step_observation in [observation, *(result[0] for result in run_random_steps(env, 10))]:
        assert step_observation in env.observation_space


@pytest.mark.parametrize(
    ("read", "samples", "location_pattern"),
    [
        (Level.from_yaml, [LEVEL, CORRIDOR.to_yaml()], r"level(, line \d+:|: expected one)"),
        (Level.parse, [str(PROBLEM.level), "# # #\n# >~ #\n# # #"], r"row \d+:|the pocket"),
    ],
)
def test_mutated_levels(read, samples, location_pattern):
    for level in load_mutants(read, samples, location_pattern):
        assert Level.from_yaml(level.to_yaml()) == Level.parse(str(level)) == level
        assert_playable(Problem(level, FETCH.task))


@pytest.mark.parametrize(
    ("read", "samples", "location_pattern"),
    [
        (RewardMachine.from_yaml, [TASK, HIERARCHY], r"task(, line \d+:|: expected one)"),
        (RewardMachine.parse, TASK_TEXTS, r"line \d+, column \d+:"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no edges lead from u0")
def test_mutated_tasks(read, samples, location_pattern):
    for task in load_mutants(read, samples, location_pattern):
        assert RewardMachine.from_yaml(task.to_yaml()) == task
        assert_playable(Problem(CORRIDOR, task))


def test_mutated_lists(tmp_path, monkeypatch):
    def load_list(text):
        (tmp_path / "set.yaml").write_bytes(text.encode())
        return tuple(load_problems("set.yaml").values())

    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.yaml").write_text(TASK)
    for problems in load_mutants(load_list, [LIST], r"set\.yaml(, line \d+:|: expected one)"):
        for problem in problems:
            assert_playable(problem)


def format_nested_calls(depth, edges_per_machine, formula=lambda number: ["front_ball"]):
    def build_machine(number):
        callee = f"m{number + 1}" if number + 1 < depth else "leaf"
        edges = [{"call": callee, "formula": formula(number)}] * edges_per_machine
        return {"u0": {"uA": {"edges": edges, "reward": 1}}}

    return json.dumps(
        {"root": "m0", "transitions": {f"m{n}": build_machine(n) for n in range(depth)}}
    )


def format_sequential_calls(depth):
    """Each machine calls the next twice, one call after the other."""

    def build_transition(number):
        callee = f"m{number + 1}" if number + 1 < depth else "leaf"
        return {"edges": [{"call": callee, "formula": ["front_ball"]}], "reward": 0}

    machines = {
        f"m{n}": {"u0": {"u1": build_transition(n)}, "u1": {"uA": build_transition(n)}}
        for n in range(depth)
    }
    return yaml.safe_dump({"root": "m0", "transitions": machines})


def test_a_literal_that_callers_repeat_counts_once():
    task = RewardMachine.from_yaml(format_nested_calls(32, 1, lambda _: NAMES[:64]))
    assert task == RewardMachine([(0, 1, NAMES[:64], 1)])


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
def test_oversized_input_raises_within_memory_and_time_limits(tmp_path):
    doubling = "a0: &a0 [x, x]\n"
    doubling += "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    chained = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(600))
    long_key = f"a: &a {'x' * 10**6}\nb: [{'{*a : 1},' * 100_000}]"
    wide = ("  " + "?" * 1000 + "\n") * 1000
    pairs = " or ".join(f"({NAMES[n]} then {NAMES[n + 30]})" for n in range(30))
    cases = [
        ("level", " " * (MAX_TEXT_BYTES + 1), "limit of 8 MiB"),
        ("level", "[" * 40 + "]" * 40, "deeper than the limit of 32"),
        ("level", "[" * 100_000, "nest"),
        ("level", f"obj_grid: |\n{wide}col_grid: |\n{wide}", "128 cells"),
        ("level", long_key, "limit of 500,000 values"),
        ("inline", "# #\n" * 2_000_000, "128 cells"),
        ("inline", "# " * 4_000_000, "128 cells"),
        ("task", doubling, "limit of 500,000 values"),
        ("task", format_nested_calls(40, 1), "deeper than the limit of 32"),
        ("task", format_nested_calls(30, 2), "4096 edges"),
        ("task", format_sequential_calls(30), "1024 states"),
        (
            "task",
            format_nested_calls(12, 2, lambda n: NAMES[60 * n :][:60]),
            "past the limit of 64",
        ),
        ("words", "front_ball then " * 2000, "limit of 20000"),
        ("words", "(" * 9000 + "front_ball" + ")" * 9000, "limit of 100 levels"),
        ("words", f"any_order({', '.join(NAMES[:30])})", "past the limit"),
        ("words", pairs, "past the limit"),
        ("set", chained, "deeper than the limit of 32"),
        ("set", doubling, "limit of 500,000 values"),
        ("set", "- {name: a, level_path: other.yaml, task: front_ball}", "expected a mapping"),
    ]
    paths = [tmp_path / f"{number}.{kind}" for number, (kind, _, _) in enumerate(cases)]
    for path, (_, text, _) in zip(paths, cases, strict=True):
        path.write_text(text)
    (tmp_path / "other.yaml").write_text(f"- {{name: b, level_path: {paths[-1].name}}}")

    script = """
        import json, pathlib, resource, sys, time
        from gym_atlas import Level, RewardMachine, load_problems

        readers = {
            ".level": Level.load,
            ".task": RewardMachine.load,
            ".set": load_problems,
            ".inline": lambda path: Level.parse(path.read_text()),
            ".words": lambda path: RewardMachine.parse(path.read_text()),
        }
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 60,) * 2)
        for path in map(pathlib.Path, sys.argv[1:]):
            try:
                readers[path.suffix](path)
                print(json.dumps("accepted"))
            except ValueError as error:
                print(json.dumps(str(error)))
    """
    messages = map(json.loads, run_python(script, *paths).splitlines())
    for path, (kind, _, expected), message in zip(paths, cases, messages, strict=True):
        assert expected in message
        assert kind in ("inline", "words") or message.startswith(str(path))
