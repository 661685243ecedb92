"""Conversion between MiniGrid objects and tiles. An object without a tile needs a substitute."""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product
from typing import Any

from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX
from minigrid.core.world_object import Box, WorldObj

from gym_atlas.levels.tiles import (
    COLOURS,
    DECODING,
    ENCODING,
    FLOOR,
    LEVEL_TILES,
    WORD_ALIASES,
    get_tile_name,
    list_tiles,
)
from gym_atlas.utils import validation

OBJECT_TYPES = ("ball", "box", "key", "door")

type Substitutes = dict[str | type, int]
"""Tiles by "TYPE", by "COLOUR TYPE" or by class."""

_TILES = {get_tile_name(tile): tile for tile in list_tiles(LEVEL_TILES)}
_BUILTIN_OBJECTS = {
    (builtin_object.type, builtin_object.color): builtin_object
    for builtin_object in (WorldObj.decode(*ENCODING[tile].tolist()) for tile in _TILES.values())
    if builtin_object is not None
}
_BUILTIN_TYPES = {object_type for object_type, _ in _BUILTIN_OBJECTS}
_NON_OBJECT_TYPES = {"unseen", "empty", "agent"}


class Square(Box):
    """A box on which the toggle action has no effect."""

    def toggle(self, env: Any, pos: Any) -> bool:
        return False


def create_object(tile: int) -> Any:
    """Return MiniGrid's object for a tile, or None for floor."""
    world_object = WorldObj.decode(*ENCODING[tile].tolist())
    return Square(world_object.color) if isinstance(world_object, Box) else world_object


def convert_object(world_object: WorldObj | None, substitutes: Substitutes, location: str) -> int:
    """Return an object's tile, or raise a ValueError that names `location` and what is lost."""
    if world_object is None:
        return FLOOR
    name = f"{world_object.color} {world_object.type}"
    if substitutes:
        keys = (
            _normalise_name(name),
            *type(world_object).__mro__,
            _normalise_name(world_object.type),
        )
        for key in keys:
            if key in substitutes:
                return substitutes[key]

    builtin_object = _BUILTIN_OBJECTS.get((world_object.type, world_object.color))
    if builtin_object is None:
        description = name if world_object.type in _BUILTIN_TYPES else world_object.type
        suggested_key = repr(description)
    elif difference := _describe_difference(world_object, builtin_object):
        description, suggested_key = f"{name} {difference}", type(world_object).__name__
    else:
        return int(DECODING[world_object.encode()])
    raise ValueError(
        f"a level cannot express the {description} {location}: name its replacement, as in "
        f"substitutes={{{suggested_key}: 'green ball'}} or {{{suggested_key}: 'wall'}}"
    )


def parse_substitutes(substitutes: Any, objects: Iterable[WorldObj]) -> Substitutes:
    """Validate a user's `substitutes`. A key must name a registered type or one of `objects`."""
    if not isinstance(substitutes, Mapping):
        raise ValueError(f"substitutes is a dict such as {{'goal': 'wall'}}, got {substitutes!r}")
    if not substitutes:
        return {}
    types = {*OBJECT_TO_IDX} - _NON_OBJECT_TYPES | {world_object.type for world_object in objects}
    names = [*sorted(types), *map(" ".join, product(COLOR_TO_IDX, sorted(types)))]
    known_names = [_normalise_name(name) for name in names]
    parsed: Substitutes = {}
    for key, replacement in substitutes.items():
        if (parsed_key := _parse_key(key, known_names)) in parsed:
            raise ValueError(f"substitutes has two keys for {parsed_key!r}")
        name = " ".join(
            WORD_ALIASES.get(word, word) for word in _normalise_name(replacement).split()
        )
        validation.check_known_keys("substitute", [name], _TILES)
        parsed[parsed_key] = _TILES[name]
    return parsed


def _parse_key(key: Any, known_names: list[str]) -> str | type:
    if isinstance(key, type) and issubclass(key, WorldObj):
        return key
    if not isinstance(key, str):
        raise ValueError(f"a key of substitutes is a string or a WorldObj class, got {key!r}")
    name = _normalise_name(key)
    colour, _, object_type = name.rpartition(" ")
    if object_type in OBJECT_TYPES and colour in ("", *COLOURS):
        raise ValueError(
            f"substitutes replaces balls, boxes, keys and doors only by their class, got {key!r}"
        )
    if name not in known_names:
        hint = validation.format_suggestion(name, known_names)
        raise ValueError(
            f"unknown key {key!r} in substitutes"
            + (hint or "; expected a type such as 'lava', or one with a colour: 'yellow goal'")
        )
    return name


def _normalise_name(name: str) -> str:
    return " ".join(
        "grey" if word == "gray" else word
        for word in validation.validate_text(name).lower().split()
    )


def _describe_difference(world_object: Any, builtin_object: Any) -> str | None:
    """Describe how an object differs from MiniGrid's of the same type and colour, if it does."""
    if world_object.contains is not None:
        return f"with a {world_object.contains.type} in it"
    if not isinstance(
        world_object, type(builtin_object)
    ):  # MiniGrid's doors test for the class Key
        return f"that is not a {type(builtin_object).__name__}"
    custom_attributes = _list_overrides(world_object.__class__, builtin_object.__class__) or sorted(
        vars(world_object).keys() - vars(builtin_object).keys()
    )
    if custom_attributes:
        return f"with its own {custom_attributes[0]!r}"
    if world_object.type == "door" and world_object.is_open and world_object.is_locked:
        return "that is both open and locked"
    return None


@cache
def _list_overrides(object_class: type, builtin_class: type) -> list[str]:
    """List the public attributes in which a class differs from MiniGrid's, except `render`."""
    if builtin_class is Box and issubclass(object_class, Square):
        builtin_class = Square
    return [
        name
        for name in dir(object_class)
        if not name.startswith("_")
        and name != "render"
        and getattr(object_class, name) is not getattr(builtin_class, name, ...)
    ]
