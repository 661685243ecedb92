"""Conversion of an object or an instruction is lossless, or raises."""

import gymnasium as gym
import pytest
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall, WorldObj
from minigrid.envs.babyai import GoToObj
from minigrid.envs.babyai.core.verifier import BeforeInstr, GoToInstr, ObjDesc

from gym_atlas import Level
from gym_atlas.conversion import from_babyai

TEMPLATE = "# # # # #\n# > {} {} #\n# # # # #"


class HeavyBall(Ball):
    def can_pickup(self):
        return False


class BonusGoal(Goal):
    reward = 5


class StripedBall(Ball):
    def render(self, img):
        img[::2] = 255


def set_attributes(world_object, **attributes):
    vars(world_object).update(attributes)
    return world_object


def create_env(first, second=None):
    env = Level.parse(TEMPLATE.format(".", ".")).to_minigrid()
    env.grid.set(2, 1, first)
    env.grid.set(3, 1, second)
    return env


def create_babyai():
    env = gym.make("BabyAI-GoToObj-v0").unwrapped
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(
    ("world_object", "message", "key"),
    [
        (Goal("yellow"), "yellow goal", "yellow goal"),
        (Wall("red"), "red wall", "wall"),
        (Floor("blue"), "blue floor", "floor"),
        (set_attributes(Lava(), color="blue"), "blue lava", "Blue  Lava"),
        (Box("red", Key("blue")), "red box with a key in it", Box),
        (Door("red", is_open=True, is_locked=True), "red door that is both open and locked", Door),
        (HeavyBall(), "blue ball with its own 'can_pickup'", HeavyBall),
        (BonusGoal(), "green goal with its own 'reward'", BonusGoal),
        (set_attributes(Key(), toggle=print), "blue key with its own 'toggle'", Key),
    ],
)
def test_an_object_without_a_tile_needs_a_substitute(world_object, message, key):
    env = create_env(world_object)
    with pytest.raises(ValueError, match=f"{message} at x=2, y=1: .*substitutes="):
        Level.from_minigrid(env)
    level = Level.from_minigrid(env, substitutes={key: "wall"})
    assert level == Level.parse(TEMPLATE.format("#", "."))
    env.grid.set(2, 1, None)
    env.carrying = world_object
    with pytest.raises(ValueError, match=f"{message} in the pocket"):
        Level.from_minigrid(env)


def test_a_key_that_is_not_of_the_class_key_raises():
    with pytest.raises(ValueError, match="red key that is not a Key"):
        Level.from_minigrid(create_env(WorldObj("key", "red")))


def test_subclass_that_only_overrides_render_converts():
    level = Level.from_minigrid(create_env(StripedBall("red")))
    assert level == Level.parse(TEMPLATE.format("or", "."))


def test_substitute_with_a_colour_takes_precedence_over_a_type():
    env = create_env(Goal("yellow"), Goal("grey"))
    level = Level.from_minigrid(env, substitutes={"Goal": "goal", "gray goal": "grey ball"})
    assert level == Level.parse(TEMPLATE.format("$", "o#"))


def test_registered_types_and_colours_take_substitutes(monkeypatch):
    monkeypatch.setitem(OBJECT_TO_IDX, "Trap", 11)
    monkeypatch.setitem(COLOR_TO_IDX, "orange", 6)
    env = create_env(WorldObj("Trap", "red"), Ball("orange"))
    with pytest.raises(ValueError, match="orange ball at x=3"):
        Level.from_minigrid(env, substitutes={"Trap": "lava"})
    level = Level.from_minigrid(env, substitutes={"Trap": "lava", "orange ball": "red ball"})
    assert level == Level.parse(TEMPLATE.format("~", "or"))


@pytest.mark.parametrize(
    ("substitutes", "message"),
    [
        ({"lavva": "wall"}, "did you mean 'lava'"),
        ({"yelow goal": "wall"}, "did you mean 'yellow goal'"),
        ({"empty": "moss"}, "unknown key 'empty'"),
        ({"red ball": "wall"}, "only by their class"),
        ({"lava": "wall", "Lava": "floor"}, "two keys for 'lava'"),
        ({9: "wall"}, "got 9"),
        ([], r"got \[\]"),
    ],
)
def test_a_substitute_that_cannot_apply_raises(substitutes, message):
    with pytest.raises(ValueError, match=message):
        Level.from_minigrid(create_env(Lava()), substitutes=substitutes)


def test_reset_options_raise():
    with pytest.raises(ValueError, match="takes no options"):
        create_env(None).reset(options={"level": None})


def test_instruction_with_a_custom_verifier_raises():
    class EitherInstr(BeforeInstr):
        def verify(self, action):
            return self.instr_b.verify(action)

    class TouchInstr(GoToInstr):
        def verify_action(self, action):
            return "continue"

    env = create_babyai()
    for instruction in (EitherInstr(env.instrs, env.instrs), TouchInstr(env.instrs.desc)):
        env.instrs = instruction
        with pytest.raises(ValueError, match=f"{type(instruction).__name__} is not a known"):
            from_babyai(env)


def test_babyai_level_with_a_custom_step_raises():
    class NoTurns(GoToObj):
        def step(self, action):
            return super().step(self.actions.forward)

    env = NoTurns()
    env.reset(seed=0)
    with pytest.raises(ValueError, match=r"rules in NoTurns\.step"):
        from_babyai(env)


def test_a_description_that_matches_walls_raises():
    env = create_babyai()
    env.instrs = GoToInstr(ObjDesc(None, "grey"))
    env.instrs.reset_verifier(env)
    with pytest.raises(ValueError, match="matches a wall"):
        from_babyai(env)


def test_a_goal_in_babyai_needs_a_terrain_substitute():
    env = create_babyai()
    expected = from_babyai(env)
    env.place_obj(Goal())
    with pytest.raises(ValueError, match="a goal ends a BabyAI episode"):
        from_babyai(env)
    with pytest.raises(ValueError, match="got 'red ball'"):
        from_babyai(env, substitutes={"goal": "red ball"})
    assert from_babyai(env, substitutes={"goal": "floor"}) == expected
