"""Loading problem sets: the seeded suites, list files and directories."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import yaml

from gym_atlas import Level, Problem, RewardMachine, load_problems, save_problems
from gym_atlas.planner import SOLVED, UNSOLVABLE, Planner
from gym_atlas.problems.batch import Limits
from gym_atlas.suites import seeded

LIST = """\
version: 1
problems:
  - name: One
    task: carrying_key then front_door  # a comment
    level: |
      ## ## ## ## ##
      ## >. kr xr ##
      ## ## ## ## ##
"""
PROBLEM = Problem(
    Level.parse("# # # # #\n# > kr xr #\n# # # # #"),
    RewardMachine.chain("carrying_key", "front_door"),
)

# Published scores depend on these problems. If a change to the sampler alters them, revert it, or
# store the suites as files first.
FINGERPRINTS = {
    "validation": (1_000, "d4fa1e6c0e60197430c070a1ba5086c4"),
    "cvar": (10_000, "c9acc5ebd4b5feb9cd046a12ced51d38"),
}


@pytest.fixture(autouse=True)
def change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_seeded_suites_never_change(name):
    problems = load_problems(name)
    batch = problems.batch.resize_to(Limits(19, 9, 12, 3))
    digest = hashlib.sha256(b"".join(array.tobytes() for array in batch)).hexdigest()
    assert (len(problems), digest[:32]) == FINGERPRINTS[name]


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_seeded_suites_hold_exactly_the_solvable_samples(name):
    planner = Planner()
    assert (planner.solve(load_problems(name).batch).status == SOLVED).all()
    excluded = seeded.sample_suite_problems(name, np.array(seeded.load_excluded_indices(name)))
    assert (planner.solve(excluded).status == UNSOLVABLE).all()


@pytest.mark.parametrize("name", [" Challenge/Search/", "suite: challenge/search"])
def test_suite_names_are_normalised(name):
    assert load_problems(name) == load_problems("challenge/search")


def test_name_of_both_a_suite_and_a_path_needs_a_prefix():
    save_problems({"mine": PROBLEM}, "challenge")
    with pytest.raises(ValueError, match=r"write 'suite:challenge' or './challenge'"):
        load_problems("challenge")
    assert load_problems("./challenge") == load_problems(Path("challenge")) == {"mine": PROBLEM}
    assert len(load_problems("suite:challenge")) == 105


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("challenge/lookahed", "did you mean 'challenge/lookahead'"),
        ("suite:nothing", "one of 'validation'"),
        (Path("validation"), "No such file"),
        (Path("x" * 300), "too long"),
        ("", "expected a path"),
        (None, "expected a path"),
    ],
)
def test_unknown_set_raises(name, message):
    with pytest.raises(ValueError, match=message):
        load_problems(name)


@pytest.mark.parametrize("text", [LIST, "\ufeff" + LIST.replace("\n", "  \r\n")])
def test_list_with_inline_problems_loads(text):
    Path("set.yaml").write_bytes(text.encode())
    assert load_problems("set.yaml") == {"One": PROBLEM}


def test_inline_and_path_may_mix():
    PROBLEM.level.save("level.yaml")
    Path("set.yaml").write_text("- {name: a, level_path: level.yaml, task: front_door}")
    assert load_problems("set.yaml") == {
        "a": Problem(PROBLEM.level, RewardMachine.chain("front_door"))
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "line 1: .*newer"),
        ("front_door", "front_dor", "line 4: .*column 19.*'front_door'"),
        ("kr", "kz", "line 5: row 2: unknown colour"),
        ("    task:", "    #", "line 3: expected 'task' or 'hrm_path', got neither"),
        ("    task:", "    level_path: x\n    task:", "got both"),
        ("task:", "tsak:", "did you mean 'task'"),
        ("name: One", "name:", "line 3: the name is empty"),
        ("level: |", "level:", r"line 5: 'level' is empty: without a \|"),
        ("      ## >.", "      ## .. .. .. ##\n     ## >.", "line 8: YAML reads this row as a"),
        ("task: ", "task: |\n      - ", "line 4: .*remove a bullet"),
        ("task: ", "task: ! ", "line 4: .*to negate, write -"),
        ("task: ", "task: >\n      front_key # first\n      then ", r"line 4: .*write 'task: \|'"),
        ("carrying_key then front_door", "task.yaml", "'task.yaml' goes under 'hrm_path'"),
    ],
)
def test_errors_in_a_list_give_the_line(old, new, message):
    Path("set.yaml").write_text(LIST.replace(old, new))
    with pytest.raises(ValueError, match=rf"^set\.yaml, .*{message}"):
        load_problems("set.yaml")


@pytest.mark.parametrize("name", ["eval.yml", "Eval.YAML"])
def test_directory_loads_its_list_file_in_any_spelling(name):
    PROBLEM.level.save("set/levels/unlisted.yaml")
    PROBLEM.task.save("set/hrms/unlisted.yaml")
    Path("set", name).write_text(LIST)
    assert load_problems("set") == {"One": PROBLEM}


@pytest.mark.parametrize(
    "task",
    ["|\n      carrying_key # first\n      then", ">\n      carrying_key\n      then"],
)
def test_a_listed_task_may_take_several_lines(task):
    Path("set.yaml").write_text(LIST.replace("carrying_key then", task))
    assert load_problems("set.yaml") == {"One": PROBLEM}


def test_directory_from_windows_or_macos_loads():
    PROBLEM.level.save("my sét/Levels/Caf\xe9.YAML")
    PROBLEM.task.save("my sét/HRMs/cafe\u0301.yml")
    for unrelated_file in (".DS_Store", "._Caf\xe9.YAML", "Thumbs.db", "old.yaml~"):
        Path("my sét/Levels", unrelated_file).write_bytes(b"\0\5\26\7")
    PROBLEM.level.save("my sét/Levels/.ipynb_checkpoints/copy.yaml")
    assert load_problems("my sét") == {"Caf\xe9": PROBLEM}

    paths = "  level_path: levels\\cafe\u0301.yaml\n  hrm_path: hrms/caf\xe9.yml"
    Path("my sét/list.yaml").write_text(f"- name: the\u0301\n{paths}", encoding="utf-8")
    assert load_problems("my sét/list.yaml") == {"th\xe9": PROBLEM}


def test_exact_name_takes_precedence_and_ambiguous_name_raises():
    other = Problem(PROBLEM.level, RewardMachine.chain("front_key"))
    for name, problem in {"ab": PROBLEM, "AB": other}.items():
        problem.level.save(f"levels/{name}.yaml")
        problem.task.save(f"hrms/{name}.yaml")
    if Path("hrms/Ab.yaml").exists():
        pytest.skip("this file system ignores letter case")
    assert load_problems(".") == {"ab": PROBLEM, "AB": other}
    Path("set.yaml").write_text("- {name: a, level_path: levels/ab.yaml, hrm_path: hrms/Ab.yaml}")
    with pytest.raises(ValueError, match=r"line 1: 'Ab.yaml' could be 'AB.yaml' or 'ab.yaml'"):
        load_problems("set.yaml")


def test_directory_links_are_followed_and_cycles_raise():
    for subdirectory, component in (("levels", PROBLEM.level), ("hrms", PROBLEM.task)):
        component.save(f"set/{subdirectory}/a.yaml")
        component.save(f"elsewhere/{subdirectory}/b.yaml")
        Path("set", subdirectory, "more").symlink_to(Path("elsewhere", subdirectory).resolve())
    assert load_problems("set") == {"a": PROBLEM, "more/b": PROBLEM}
    Path("elsewhere/hrms/back").symlink_to(Path("set/hrms").resolve())
    with pytest.raises(ValueError, match="back: a link leads back"):
        load_problems("set")


def test_loading_a_level_file_as_a_set_raises():
    PROBLEM.level.save("level.yaml")
    with pytest.raises(ValueError, match=r"level\.yaml.*one level or task, not a list"):
        load_problems("level.yaml")


def test_directory_with_two_lists_raises():
    for name in ("eval.yaml", "eval.yml"):
        Path(name).write_text(LIST)
    with pytest.raises(ValueError, match=r"both eval\.yaml and eval\.yml"):
        load_problems(".")


def test_a_compact_file_never_replaces_a_list():
    Path("set.yaml").write_text(LIST)
    with pytest.raises(ValueError, match=r"set\.yaml: .*binary"):
        save_problems(load_problems("set.yaml"), "set.yaml")
    assert Path("set.yaml").read_text() == LIST


def test_unpacked_set_raises_a_short_error():
    with pytest.raises(ValueError, match=r"ProblemBatch\.pack") as error:
        Planner(budget=1).solve(load_problems("challenge/search"))
    assert len(str(error.value)) < 400


@pytest.mark.parametrize("comment", ["the key blocks the way, " * 5, "la clé, " * 12 + "\n"])
def test_a_comment_that_yaml_wrapped_is_a_comment(comment):
    level = "# # # # #\n# > kr or #\n# # # # #"
    entry = {"name": "a", "level": level, "task": f"carrying_key then front_ball  # {comment}"}
    Path("set.yaml").write_text(yaml.safe_dump({"problems": [entry]}))
    assert load_problems("set.yaml")["a"].task == RewardMachine.parse(
        "carrying_key then front_ball"
    )
