"""After an interrupt at any line, a curriculum keeps working and saves a file that loads."""

import inspect
import sys
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from fixture_writer import CURRICULA, report_episodes

from gym_atlas.wrappers import AtlasSpace, Episodes
from gym_atlas.wrappers.curricula import DRED
from gym_atlas.wrappers.spaces.saved import convert_to_arrays

FACTORIES = {k: v for k, v in CURRICULA.items() if k not in ("PLR", "ACCEL", "SFL")}
FACTORIES["DRED-sampled"] = lambda: DRED(
    AtlasSpace(rooms=1), originals=6, capacity=4, steps=100, generator="edits"
)
INTERRUPT_COUNT = 8


def trace_lines(function, interrupt_at=None):
    """Call `function`, and return the package's lines that ran. Interrupt it at one of them."""
    lines = {}

    def handle_trace_event(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith("gym_atlas"):
            return None
        if event == "line":
            location = frame.f_code.co_filename, frame.f_lineno
            lines[location] = None
            if location == interrupt_at:
                raise KeyboardInterrupt
        return handle_trace_event

    previous_trace = sys.gettrace()
    sys.settrace(handle_trace_event)
    try:
        with suppress(KeyboardInterrupt):
            function()
    finally:
        sys.settrace(previous_trace)
    return list(lines)


def create_curriculum(name):
    curriculum = FACTORIES[name]()
    curriculum.seed(0)
    return curriculum


def check_recovery(name, select_lines, path):
    trained, other = create_curriculum(name), create_curriculum(name)
    for _ in range(4):
        report_episodes(trained)
    state = convert_to_arrays(trained.state())

    def run_methods(curriculum):
        for _ in range(3):
            report_episodes(curriculum)
        curriculum.seed(1)
        curriculum.set_step_limit(4)
        curriculum.restore(state)

    lines = trace_lines(lambda: run_methods(create_curriculum(name)))
    for line in select_lines(lines):
        curriculum = create_curriculum(name)
        trace_lines(partial(run_methods, curriculum), line)
        curriculum.save(path)
        other.load(path)
        episode_count = curriculum.stats()["episodes"]
        for _ in range(2):
            report_episodes(curriculum)
        assert curriculum.stats()["episodes"] == episode_count + 16, line


@pytest.mark.parametrize("name", FACTORIES)
def test_curriculum_recovers_from_interrupts_at_sampled_lines(name, tmp_path):
    def select_lines(lines):
        lines = [line for line in lines if "curricula" in line[0] or "recording" in line[0]]
        return [
            lines[i] for i in np.random.default_rng(0).permutation(len(lines))[:INTERRUPT_COUNT]
        ]

    check_recovery(name, select_lines, tmp_path / "curriculum.npz")


@pytest.mark.parametrize(
    ("name", "function_name"), [("CEM", "append_distribution"), ("VDS", "_create_ensemble")]
)
def test_curriculum_recovers_from_interrupts_inside_a_model_update(name, function_name, tmp_path):
    curriculum = create_curriculum(name)
    function = getattr(getattr(curriculum, "primary", curriculum), function_name)
    source, start = inspect.getsourcelines(function)
    locations = {(inspect.getfile(function), start + offset) for offset in range(len(source))}

    def select_lines(lines):
        assert locations.intersection(lines)
        return sorted(locations.intersection(lines))

    check_recovery(name, select_lines, tmp_path / "curriculum.npz")


def test_interrupted_currot_round_stores_no_episode_twice(monkeypatch):
    currot = create_curriculum("CURROT")

    def play_episodes(count):
        currot.update(Episodes(currot.sample(count), currot.rng.random(count), np.ones(count)))

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(currot, "_sample_candidates", raise_interrupt)
        play_episodes(9)
    play_episodes(1)
    stored = np.concatenate([currot.successes.best_episodes, currot.successes.rejected_episodes])
    assert len(stored) == len(np.unique(stored, axis=0)) == 10
