"""`gym-atlas solve`, `show` and `play`, as a user runs them."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pygame
import pytest
from PIL import Image

from gym_atlas import Level, Problem, RewardMachine, load_problems, save_problems
from gym_atlas.baselines.cli.entry_point import main
from gym_atlas.rendering import Window, contact_sheet, picture
from gym_atlas.tasks.edges import ACCEPT

pytest.importorskip("tyro")

GRID = "# # # # #\n# > kr xr #\n# # # # #"
TASK_TEXT = "carrying_key then front_door_open"
PROBLEM = Problem(Level.parse(GRID), RewardMachine.parse(TASK_TEXT))
PROBLEM_OPTIONS = ("--level", GRID, "--task", TASK_TEXT)
SOLVED_FRAME = picture(
    Problem(Level.parse("# # # # #\n# . > +r #\n# # # # #\npocket: kr"), PROBLEM.task), ACCEPT
)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def run_command(*arguments):
        main(arguments)
        return capsys.readouterr().out.splitlines()

    return run_command


@pytest.fixture
def press_keys(monkeypatch):
    """Return a function that queues key presses before a quit event, and returns the frames."""
    frames, events, show = [], [pygame.event.Event(pygame.QUIT)], Window.show

    def show_and_record(window, frame):
        show(window, frame)
        frames.append(frame)

    def press_keys(keys):
        codes = [getattr(pygame, f"K_{key}") for key in keys.split()]
        events[:0] = [pygame.event.Event(pygame.KEYDOWN, key=code) for code in codes]
        return frames

    monkeypatch.setattr(Window, "show", show_and_record)
    monkeypatch.setattr(pygame.event, "wait", lambda timeout: events.pop(0))
    return press_keys


def get_pixels(image):
    return np.asarray(image.convert("RGB")).astype(int)


def test_solve_prints_one_line_per_transition(run_command):
    assert run_command("solve", *PROBLEM_OPTIONS) == [
        "Pick up a key, then face an open door.",
        "solved: a plan of 3 steps succeeds",
        "  u0 -> u1: pickup",
        "  u1 -> uA: forward, toggle",
        "actions: [3, 2, 5]",
    ]


@pytest.mark.parametrize(
    ("options", "line"),
    [
        (["--task", "front_door_blue"], "unsolvable: the task needs a blue door"),
        (["--task", TASK_TEXT, "--max-steps", "2"], "unsolvable:"),
        (["--task", TASK_TEXT, "--budget", "1"], "unknown:"),
        (["--task", "front_key then carrying_key"], "  u0 -> u1: at reset"),
        (["--task", "front_key # or see a.yaml"], "  u0 -> uA: at reset"),
    ],
)
def test_solve_prints_status_and_reason(run_command, options, line):
    assert any(
        output_line.startswith(line)
        for output_line in run_command("solve", "--level", GRID, *options)
    )


def test_solve_counts_statuses_of_a_set(run_command):
    save_problems({"a": PROBLEM, "b": Problem(PROBLEM.level, RewardMachine([]))}, "set.npz")
    first, second, total = run_command("solve", "--problems", "set.npz")
    assert first.startswith("a: solved") and second.startswith("b: unsolvable")
    assert total == "1 solved, 1 unsolvable, 0 unknown"


def test_json_plans_succeed(run_command):
    (line,) = run_command("solve", "--problems", "challenge/choice", "--json")
    solutions = json.loads(line)
    for name, problem in load_problems("challenge/choice").items():
        env = gym.make("Atlas-MultiRoom-v0", problems=[problem])
        env.reset()
        assert [env.step(action) for action in solutions[name]["actions"]][-1][4]["is_success"]


def test_gif_shows_the_plan(run_command):
    run_command("solve", *PROBLEM_OPTIONS, "--gif", "new/plan.GIF")
    with Image.open("new/plan.GIF") as gif:
        assert gif.n_frames == 4
        assert abs(get_pixels(gif) - picture(PROBLEM)).max() < 48  # a GIF has 256 colours
        gif.seek(3)
        assert abs(get_pixels(gif) - SOLVED_FRAME).max() < 48


def test_long_gif_skips_frames_but_not_the_last(run_command, monkeypatch):
    monkeypatch.setattr("gym_atlas.baselines.cli.solve._MAX_FRAMES", 2)
    run_command("solve", *PROBLEM_OPTIONS, "--gif", "plan.gif")
    with Image.open("plan.gif") as gif:
        assert gif.n_frames == 3
        gif.seek(2)
        assert abs(get_pixels(gif) - SOLVED_FRAME).max() < 48


def test_all_problem_option_forms_are_equivalent(run_command):
    PROBLEM.level.save("level.yaml")
    PROBLEM.task.save("task.yaml")
    for name, text in {"level": GRID, "task": f"{TASK_TEXT}  # root: a comment"}.items():
        Path(name).write_bytes(("\ufeff" + text.upper().replace("\n", " \r\n")).encode())
    save_problems({"easy/one": PROBLEM, "easy/none": load_problems("validation")["0"]}, "set.npz")
    for options in [
        ("--level", "level.yaml", "--task", "task.yaml"),
        ("--level", "level", "--task", "task"),
        ("--level", GRID.replace("\n", "\\n"), "--task", TASK_TEXT),
        ("--problems", "set.npz", "--name", "easy/one"),
        ("--problems", "set.npz", "--name", " One"),
    ]:
        assert run_command("solve", *options) == run_command("solve", *PROBLEM_OPTIONS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve"], "got neither"),
        (["play", "--level", GRID], "got --level"),
        (
            ["show", *PROBLEM_OPTIONS, "--problems", "challenge"],
            "got --level and --problems and --task",
        ),
        (["solve", "--level", "absent", "--task", TASK_TEXT], "absent: No such file"),
        (["solve", "--level", GRID, "--task", "absent.yaml"], "absent.yaml: No such file"),
        (["solve", "--level", GRID, "--task", "front_key."], "column 10"),
        (["solve", "--level", GRID.replace("kr", "kz"), "--task", TASK_TEXT], "row 2"),
        (["solve", "--problems", "challenge", "--name", "sixkeys"], "did you mean 'six_keys'"),
        (["solve", "--problems", "challenge", "--gif", "a.gif"], "add --name"),
        (["solve", *PROBLEM_OPTIONS, "--gif", "a.png"], "got '.png'"),
        (["solve", *PROBLEM_OPTIONS, "--max-steps", "2", "--gif", "a.gif"], "no plan"),
        (["solve", *PROBLEM_OPTIONS, "--budget", "0"], "budget must be"),
        (["show", "--problems", "challenge", "--out", "a.dot"], "add --name"),
        (["show", *PROBLEM_OPTIONS, "--out", "a.jpg"], "got '.jpg'"),
        (["show", *PROBLEM_OPTIONS, "--limit", "0"], "--limit must be"),
        (["play", *PROBLEM_OPTIONS, "--max-steps", "0"], "--max-steps must be"),
    ],
)
def test_invalid_input_exits_with_message_and_writes_nothing(run_command, arguments, message):
    with pytest.raises(SystemExit, match=f"^gym-atlas {arguments[0]}: .*{message}"):
        run_command(*arguments)
    assert not list(Path().iterdir())


def test_show_writes_png_or_dot(run_command):
    assert run_command("show", *PROBLEM_OPTIONS, "--out", "one.png")[-2:] == [
        PROBLEM.task.describe(),
        "wrote one.png",
    ]
    with Image.open("one.png") as image:
        assert np.array_equal(image, picture(PROBLEM))
    run_command("show", *PROBLEM_OPTIONS, "--out", "one.dot")
    assert Path("one.dot").read_text() == PROBLEM.task.to_dot()


def test_show_draws_first_problems_of_a_set(run_command):
    lines = run_command(
        "show", "--problems", "challenge/search", "--limit", "4", "--out", "sheet.png"
    )
    assert lines[0] == "4 of 15 problems"
    first = dict(list(load_problems("challenge/search").items())[:4])
    with Image.open("sheet.png") as image:
        assert np.array_equal(image, contact_sheet(first))


@pytest.mark.parametrize("keys", ["SPACE q", ""])
def test_show_keeps_window_open_until_quit(run_command, press_keys, keys):
    frames = press_keys(keys)
    run_command("show", *PROBLEM_OPTIONS)
    assert np.array_equal(frames, [picture(PROBLEM)]) and not pygame.display.get_init()


def test_play_advances_reward_machine(run_command, press_keys):
    frames = press_keys("z p UP SPACE LEFT ESCAPE")
    assert run_command("play", *PROBLEM_OPTIONS)[-3:] == [
        "step 1: u0 -> u1",
        "step 3: u1 -> uA",
        "solved at step 3",
    ]
    assert np.array_equal(frames[-1], SOLVED_FRAME) and not pygame.display.get_init()


@pytest.mark.parametrize(
    ("task", "keys", "last_line"),
    [
        (TASK_TEXT, "LEFT RIGHT LEFT p", "out of steps"),
        (TASK_TEXT, "LEFT r p", "step 1: u0 -> u1"),
        ("carrying_key then not carrying_key", "PAGEUP d", "solved at step 2"),
        ("avoid carrying_key until front_door", "p", "failed: the task can no longer be completed"),
        ("front_key then front_ball", "", "at reset: u0 -> u1"),
    ],
)
def test_play_prints_episode_outcome(run_command, press_keys, task, keys, last_line):
    press_keys(keys)
    assert run_command("play", "--level", GRID, "--task", task, "--max-steps", "3")[-1] == last_line


def test_play_cycles_through_a_set(run_command, press_keys):
    save_problems({"a": PROBLEM, "b": PROBLEM}, "set.npz")
    press_keys("n n q")
    assert [line[0] for line in run_command("play", "--problems", "set.npz")[1:] if line] == [
        "a",
        "b",
        "a",
    ]


@pytest.mark.parametrize("command", ["show", "play"])
def test_command_exits_without_a_display(run_command, press_keys, monkeypatch, command):
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    with pytest.raises(SystemExit, match="no screen"):
        run_command(command, *PROBLEM_OPTIONS)
