"""Annotations that declare a setting's valid values, and their validation with pydantic.

pydantic is slow to import, so the environments use `validation` directly.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from pydantic import PlainValidator, TypeAdapter, ValidationError

from gym_atlas.utils import validation


@dataclass(frozen=True)
class Range:
    """The inclusive bounds of an int or a float. NumPy numbers are valid; bools and strings not."""

    low: float = -math.inf
    high: float | None = None

    def __get_pydantic_core_schema__(self, source: type, handler: Any) -> Any:
        validate: Any = validation.validate_integer if source is int else validation.validate_number
        bounds = (self.low,) if self.high is None else (self.low, self.high)
        return handler(Annotated[Any, PlainValidator(lambda value: validate("", value, *bounds))])


PositiveInt = Annotated[int, Range(1)]
NonNegativeInt = Annotated[int, Range(0)]
StepCount = Annotated[int, Range(1, 2**62)]
FiniteFloat = Annotated[float, Range()]
NonNegativeFloat = Annotated[float, Range(0)]
Probability = Annotated[float, Range(0, 1)]
Flag = Annotated[bool, PlainValidator(lambda value: validation.validate_bool("", value))]


def validate_settings(owner: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return, as Python types, the `values` that the class or function `owner` constrains."""
    validated = {}
    for name, adapter in _create_adapters(owner).items():
        try:
            if name in values:
                validated[name] = adapter.validate_python(values[name])
        except ValidationError as error:
            context = error.errors()[0]["ctx"]
            options = context.get("expected", "").replace("' or '", "', '")  # of a Literal
            reason = context.get("error", f" must be one of {options}, got {values[name]!r}")
            raise validation.SettingError(f"{name}{reason}", name) from None
    return validated


def validate_keywords[**Parameters](init: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Decorate a constructor, so that it receives validated keyword-only arguments."""

    @functools.wraps(init)
    def call_init(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> None:
        keywords.update(validate_settings(init, keywords))
        init(*arguments, **keywords)

    return call_init


@functools.cache
def _create_adapters(owner: Any) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(owner, include_extras=True)
    return {name: TypeAdapter(hint) for name, hint in hints.items() if _is_constrained(hint)}


def _is_constrained(hint: Any) -> bool:
    is_constraint = isinstance(hint, Range | PlainValidator) or get_origin(hint) is Literal
    return is_constraint or any(map(_is_constrained, get_args(hint)))
