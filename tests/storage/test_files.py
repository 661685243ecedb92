"""Level, task and list files: reading, writing, strictness and limits."""

import copy
import os
import pickle

import numpy as np
import pytest
import yaml
from cases import CORRIDOR, FETCH, sample_level
from text_variants import TEXT_VARIANTS

from gym_atlas import Level, Problem, RewardMachine, load_problems
from gym_atlas.levels.tiles import FLOOR, WALL
from gym_atlas.problems.batch import Limits, ProblemBatch

LEVEL = """\
obj_grid: |
  #####
  #>kx#
  #.o.#
  #####
col_grid: |
  #####
  #.rr#
  #.#.#
  #####
obj_pocket: s
col_pocket: b
"""
TASK = """\
root: m0
transitions:
  m0:
    u0:
      u1:
        edges:
        - call: leaf
          formula:
          - carrying_key
          - -front_ball
        reward: 0.0
    u1:
      uA:
        edges:
        - call: leaf
          formula:
          - front_door_open
        reward: 1.0
"""
LIST = """\
- name: first
  level_path: level.yaml
  hrm_path: task.yaml
"""
PROBLEM = Problem(
    Level.parse("# # # # #\n# > kr xr #\n# . o# . #\n# # # # #\npocket: sb"),
    RewardMachine([(0, 2, ["carrying_key", "-front_ball"]), (2, 1, "front_door_open", 1)]),
)
MALFORMED_LEVEL = "problems/03-hand-designed/levels/6r/key_objective.yaml"
MALFORMED_TASK = "problems/03-hand-designed/hrms/choice/choice_three/unlocking_sequence.yaml"


@pytest.fixture
def directory(tmp_path):
    for name, text in {"level": LEVEL, "task": TASK, "eval": LIST}.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("file_type", "subdirectory"), [(Level, "levels"), (RewardMachine, "hrms")]
)
def test_every_published_file_loads_and_round_trips(atlas_data, file_type, subdirectory):
    paths = list((atlas_data / "problems").glob(f"*/{subdirectory}/**/*.yaml"))
    assert len(paths) > 500
    for path in paths:
        loaded = file_type.load(path)
        assert file_type.from_yaml(loaded.to_yaml()) == loaded, path


def test_published_sets_load_and_fit_the_default_limits(atlas_data):
    for path in (atlas_data / "problems").iterdir():
        problems = load_problems(path)
        has_list_file = (path / "eval.yaml").exists()
        assert len(problems) == (75 if has_list_file else len(list((path / "levels").iterdir())))
        batch = ProblemBatch.pack(problems).resize_to(Limits())
        assert [batch.problem(row) for row in range(batch.size)] == list(problems.values())


def test_malformed_published_level_loads_as_in_the_authors_code(atlas_data):
    text = (atlas_data / MALFORMED_LEVEL).read_text()
    objects, colours = (yaml.safe_load(text)[key].split() for key in ("obj_grid", "col_grid"))
    [(y, x)] = [(y, row.index("s")) for y, row in enumerate(colours) if "s" in row]
    assert objects[y][x] == "s"
    assert Level.from_yaml(text).grid[y, x] == FLOOR
    assert Level.from_yaml(text.replace("\n", "\r\n")) == Level.from_yaml(text)
    with pytest.raises(ValueError, match="unknown colour 's'"):
        Level.from_yaml(text + "\n# mine")


def test_malformed_published_task_loads_as_in_the_authors_code(atlas_data):
    text = (atlas_data / MALFORMED_TASK).read_text()
    last_key_wins = yaml.safe_dump(yaml.safe_load(text))
    assert RewardMachine.from_yaml(text) == RewardMachine.from_yaml(last_key_wins)
    with pytest.raises(ValueError, match="'u1' appears twice"):
        RewardMachine.from_yaml(text + "\n# mine")


def test_random_levels_round_trip_through_every_format():
    rng = np.random.default_rng(0)
    levels = [sample_level(rng, *rng.integers(3, 9, 2)) for _ in range(100)]
    assert any(level.grid[level.position[::-1]] != FLOOR for level in levels)  # in a doorway
    for level in levels:
        copies = [Level.from_yaml(level.to_yaml()), Level.parse(str(level)), eval(repr(level))]
        copies += [pickle.loads(pickle.dumps(level)), copy.deepcopy(level)]
        assert {level} == set(copies)
        assert not any(level_copy.grid.flags.writeable for level_copy in copies)
    assert len(set(levels)) > 90


def test_level_copies_its_grid_and_is_immutable():
    grid = CORRIDOR.grid.copy()
    level = Level(grid, CORRIDOR.position)
    grid[1, 2] = WALL
    assert level == CORRIDOR
    with pytest.raises(AttributeError):
        level.direction = 1


def test_to_yaml_writes_plain_yaml_in_the_authors_format():
    assert yaml.safe_load(PROBLEM.level.to_yaml()) == yaml.safe_load(LEVEL)
    assert yaml.safe_load(PROBLEM.task.to_yaml()) == yaml.safe_load(TASK)


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_loading_tolerates_whitespace_case_and_comment_variants(directory, variant):
    for path in directory.iterdir():
        if variant != "upper case" or path.stem != "eval":  # paths keep their case
            path.write_bytes(TEXT_VARIANTS[variant](path.read_text()).encode())
    assert load_problems(directory) == {"first": PROBLEM}


def test_directory_without_a_list_pairs_files_by_name(tmp_path):
    for name in ("a", "deeper/b"):
        FETCH.level.save(tmp_path / "levels" / f"{name}.yaml")
        FETCH.task.save(tmp_path / "hrms" / f"{name}.yaml")
    assert load_problems(tmp_path) == {"a": FETCH, "deeper/b": FETCH}
    FETCH.level.save(tmp_path / "levels" / "lone.yaml")
    with pytest.raises(ValueError, match=r"lone\.yaml: no file of that name"):
        load_problems(tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("level", "#.o.#", "#.0.#", "line 4: unknown object '0'.* column 3"),
        ("level", "#.rr#", "#.rq#", "line 8: unknown colour 'q'.* column 4"),
        ("level", "#.rr#", "#..r#", "line 8: unknown colour '.'"),
        ("level", "#.rr#", "r.rr#", "line 8: expected '#' as the colour of '#', got 'r'"),
        ("level", "  #.o.#", "\n\n  #.0.#", "line 6: unknown object '0'"),
        ("level", "#.o.#", "#.o#", "line 4: this row has 4 cells"),
        ("level", "#.o.#", "#.o .#", "line 4: this row has 3 cells"),
        ("level", "  #.#.#\n", "", "col_grid is 5x3 but obj_grid is 5x4"),
        ("level", "#>kx#", "#.kx#", "one agent .* found 0"),
        ("level", "#.o.#", "#vo.#", "line 4: .*one agent .* found 2"),
        ("level", "#.o.#", "#.o..", "line 4: the border must be wall.* x=4, y=2"),
        ("level", "#.o.#", "#.o.# # a #", "line 4: .*a comment is '# ' and then words"),
        ("level", "  #.o.#", " #.o.#", "line 4: YAML reads this row as a comment"),
        ("level", "  #.o.#", "# note\n  #.o.#", "line 5: YAML reads this row as a comment"),
        ("level", "|\n  #####\n  #>", "|\n  # # # # #\n  #>", "line 2: .*no spaces between"),
        ("task", "carrying_key", "\N{EN DASH}carrying_key", "line 9: a literal is negated with -"),
        ("level", "obj_pocket: s", "obj_pocket: \0", r"line 11: .*character '\\x00'"),
        ("level", "obj_pocket: s", 'obj_pocket: "s', "line 11: not valid YAML"),
        ("level", "obj_pocket: s", "obj_pocket s", "line 11: .*'obj_pocket s'"),
        ("level", "obj_pocket", "---\nobj_pocket", "line 12: .*another starts here"),
        ("level", "obj_grid", "```yaml\nobj_grid", "line 1: .*'```yaml'"),
        ("level", "col_pocket: b", "col_pocket: b\ncol_doorway: #", "line 13: .*quote a lone"),
        ("level", "col_pocket: b", "col_pocket: b\ncol_doorway: ~", "line 13: .*got '~'"),
        ("level", "obj_pocket", "obj_poket", "line 11: .*did you mean 'obj_pocket'"),
        ("level", "obj_pocket: s", "obj_pocket: x", "line 11: the pocket needs"),
        ("level", "col_pocket: b", "col_pocket: #", "the pocket needs"),
        ("level", "s\ncol_pocket: b", "sb\ncol_pocket: ''", "the pocket needs"),
        ("level", "col_pocket: b", "col_pocket: b\ncol_doorway: red", "line 13: .*got 'red'"),
        ("level", "col_pocket: b", "col_pocket: b\ncol_pocket: r", "line 13: .*appears twice"),
        ("level", "obj_pocket", "version: 2\nobj_pocket", "version '2' is unknown"),
        ("level", "obj_grid: |", "obj_grid:", r"line 1: .*without a \|"),
        ("level", LEVEL, "", "expected one YAML document, found 0"),
        ("level", LEVEL, TASK, "unknown key 'root'"),
        ("task", "carrying_key", "carying_key", "line 9: .*did you mean 'carrying_key'"),
        ("task", "- -front", "- - front", "line 10: expected a single value"),
        ("task", "          - front_door_open\n", "", r"line 16: .*write \[\]"),
        ("task", "uA", "uB", "line 13: states are named .* got 'ub'"),
        ("task", "reward: 1.0", "reward: 1,0", "line 18: .*got '1,0'"),
        ("task", "reward: 1.0", "reward: .inf", "line 18: a reward must be"),
        ("task", "reward: 1.0", "reward: .nan", "line 18: a reward must be"),
        ("task", "reward: 1.0", "reward: NaN", "line 18: a reward must be"),
        ("task", "- -front", "- ! front", "line 10: .*to negate, write -"),
        ("task", "- -front", "- not front", "line 10: a literal is negated with -"),
        ("task", "  m0:", "  leaf: {u0: {}}\n  m0:", "line 3: .*rename this machine"),
        ("task", "reward: 1.0", "rewards: 1.0", "line 18: .*did you mean 'reward'"),
        ("task", "        reward: 1.0\n", "", "line 13: the key 'reward' is missing"),
        ("task", "call: leaf", "call: laef", "line 7: .*unknown machine 'laef'"),
        ("task", "call: leaf", "call: m0", "recursive call: m0 calls m0"),
        ("task", "root: m0", "root: m1", "line 1: the root 'm1'"),
        ("task", "\n    u1:", "\n    u0:", "line 12: the key 'u0' appears twice"),
        ("task", "    u0:", "    u2:", "no start state"),
        ("task", "\n    u1:", "\n    uA:", "line 12: uA accepts"),
        ("task", "\n    u1:", "\n\tu1:", "line 12: not valid YAML: .*not tabs"),
        ("task", "root: m0", "root: !!python/name:os.system m1", "the root 'm1'"),
        ("eval", "task.yaml", "tsak.yaml", r"line 3: there is no file .*tsak\.yaml"),
        ("eval", "task.yaml", "t" * 300, "line 3: there is no file"),
        ("eval", "task.yaml", "", "line 3: the path is empty"),
        ("eval", "task.yaml", "eval.yaml", r"line 3: .*eval\.yaml, line 1: expected a mapping"),
        ("eval", "hrm_path", "rm_path", "line 3: .*did you mean 'hrm_path'"),
        ("eval", LIST, LIST * 2, "line 4: the name 'first' appears twice"),
    ],
)
def test_typo_raises_with_its_file_and_line(directory, name, old, new, message):
    path = directory / f"{name}.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=rf"{name}\.yaml.*{message}"):
        load_problems(directory)


@pytest.mark.parametrize("load", [Level.load, RewardMachine.load, load_problems])
def test_unreadable_file_raises_with_its_name(tmp_path, load):
    with pytest.raises(ValueError, match=r"missing\.yaml"):
        load(tmp_path / "missing.yaml")
    (tmp_path / "wide.yaml").write_text(LEVEL, encoding="utf-16")
    with pytest.raises(ValueError, match=r"wide\.yaml: not UTF-8"):
        load(tmp_path / "wide.yaml")


@pytest.mark.parametrize("read", [Level.from_yaml, Level.parse, RewardMachine.from_yaml])
def test_path_instead_of_text_raises(tmp_path, read):
    with pytest.raises(ValueError, match=r"expected text, got .*a\.yaml"):
        read(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: Level.parse(""), "one agent"),
        (lambda: Level.parse("###\n#>#\n###"), "row 1: .*spaces between them, got '###'"),
        (lambda: Level.parse("# # #\n# > kq\n# # #"), "row 2: unknown colour 'q'"),
        (lambda: Level.parse("# # #\n# >q #\n# # #"), "row 2: unknown colour 'q'"),
        (lambda: Level.parse("# # #\n# > #\n# # #\npocket: +r"), r"got '\+r'"),
        (lambda: Level.parse("? " * 129), "128 cells"),
        (lambda: Level(CORRIDOR.grid, (3, 1)), "cannot stand on the red key"),
        (lambda: Level(CORRIDOR.grid, (1, 3)), "got 3"),
        (lambda: Level(CORRIDOR.grid, (1, 1), 4), "got 4"),
        (lambda: Level(CORRIDOR.grid, (1, 1), 0, WALL), "the pocket holds"),
        (lambda: Level(CORRIDOR.grid + 100, (1, 1)), "102 at x=0, y=0 is not a tile"),
        (lambda: Level(CORRIDOR.grid / 1, (1, 1)), "got float64"),
        (lambda: Problem(FETCH.task, FETCH.level), "level must be a Level"),
    ],
)
def test_invalid_level_raises(create, message):
    with pytest.raises(ValueError, match=message):
        create()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("no space left")

    path = tmp_path / "level.yaml"
    CORRIDOR.save(path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        PROBLEM.level.save(path)
    assert Level.load(path) == CORRIDOR
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("function", [Level.load, RewardMachine.load, CORRIDOR.save])
def test_none_as_path_raises(function):
    with pytest.raises(ValueError, match="expected a path, got None"):
        function(None)


def test_saving_over_a_directory_raises_with_its_name(tmp_path):
    with pytest.raises(IsADirectoryError) as error:
        CORRIDOR.save(tmp_path)
    assert error.value.filename == str(tmp_path)


def test_saving_creates_no_directory_named_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="'~' is not expanded"):
        CORRIDOR.save("~/level.yaml")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("comment", ["the way out", "(the door)", '"out"', "-- top"])
def test_an_inline_level_may_have_comments(comment):
    text = f"# My level\n# # # # #\n# > kr xr #  # {comment}\n# . o# . #\n# # # # #\n"
    assert Level.parse(f"{text}Pocket : sb # a blue box\n# the end") == PROBLEM.level


@pytest.mark.parametrize("row", ["# . key . #", "# key . . #", "# . ob . .", "# ob . ."])
def test_malformed_row_is_not_parsed_as_a_comment(row):
    with pytest.raises(ValueError, match="row 3"):
        Level.parse(f"# # # # #\n# > kr xr #\n{row}\n# # # # #")


def test_gray_and_box_are_aliases():
    task = RewardMachine.from_yaml(TASK.replace("carrying_key", "carrying_box_gray"))
    assert task.edges[0].literals[0] == "carrying_square_grey"


def test_reward_machine_too_large_to_load_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("gym_atlas.tasks.formats.MAX_TEXT_BYTES", 100)
    with pytest.raises(ValueError, match="save_problems can write it"):
        PROBLEM.task.save(tmp_path / "task.yaml")
    assert not list(tmp_path.iterdir())


def test_space_after_pocket_label_is_optional():
    assert Level.parse(f"{CORRIDOR}\nPocket:kr") == Level.parse(f"{CORRIDOR}\npocket: kr")


def test_from_yaml_rejects_an_inline_grid():
    with pytest.raises(ValueError, match="starts with # is a comment"):
        Level.from_yaml(str(CORRIDOR))


def test_truncated_or_misspelt_task_raises_or_warns():
    full_text = RewardMachine.chain("front_key", "carrying_key", "front_ball").to_yaml()
    lines = full_text.splitlines(keepends=True)
    truncated_texts = ["".join(lines[:count]) for count in range(len(lines))]
    for text in [*truncated_texts, full_text.replace("u1", "u11", 1)]:
        with pytest.raises((ValueError, UserWarning), match=r"^mine\.yaml"):
            RewardMachine.from_yaml(text, origin="mine.yaml")
