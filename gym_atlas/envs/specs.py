"""Keeps the keywords in an environment's `spec` serializable, as JSON and by pickle."""

import base64
import dataclasses
import io
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gym_atlas.engine.state import NO_STEP_LIMIT
from gym_atlas.engine.step_limit import validate_step_limit
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.problems.validation import validate_batch

ENCODED_PROBLEMS_PREFIX = "packed-problems-v1:"


class SerializableSpec:
    """The `spec` attribute of an environment. Gymnasium assigns it the keywords as passed."""

    def __get__(self, env: Any, owner: type | None = None) -> EnvSpec | None:
        return None if env is None else vars(env).get("spec")

    def __set__(self, env: Any, spec: EnvSpec | None) -> None:
        if spec is not None:
            spec.kwargs = self.serialize_keywords(env, spec)
            if "max_episode_steps" in spec.kwargs:  # `make_vec` leaves the registered limit here
                limit = validate_step_limit("max_episode_steps", spec.kwargs["max_episode_steps"])
                spec.max_episode_steps = None if limit == NO_STEP_LIMIT else limit
        vars(env)["spec"] = spec

    def serialize_keywords(self, env: Any, spec: EnvSpec) -> dict[str, Any]:
        """Return JSON values that construct the same environment as `spec.kwargs`."""
        return {name: convert_to_json(value) for name, value in spec.kwargs.items()}


def convert_to_json(value: Any) -> Any:
    """Return the JSON equivalent of a keyword's value, or the value itself if it has none."""
    match value:
        case Enum():
            return value.value
        case np.ndarray() | np.bool_():
            return value.tolist()
        case bool() | str():
            return value
        case Integral():
            return int(value)
        case Real():
            return float(value)
        case os.PathLike():  # as a relative string, it could be read as a suite's name
            return str(Path(value).absolute())
        case Mapping():
            return {key: convert_to_json(item) for key, item in value.items()}
        case Set():
            return sorted(map(convert_to_json, value))
        case Sequence():
            return list(map(convert_to_json, value))
    if dataclasses.is_dataclass(value):
        return convert_to_json(vars(value))
    return convert_to_json(np.asarray(value)) if hasattr(value, "__array__") else value


def encode_problems(batch: ProblemBatch) -> str:
    """Return a string that `problems=` accepts: a compressed `.npz` archive in Base64."""
    archive = io.BytesIO()
    np.savez(archive, **batch._asdict())
    compressed = zlib.compress(archive.getvalue(), zlib.Z_BEST_SPEED)
    return ENCODED_PROBLEMS_PREFIX + base64.b64encode(compressed).decode()


def decode_problems(text: str) -> ProblemBatch:
    """Invert `encode_problems`, and validate the result."""
    try:
        archive = zlib.decompress(base64.b64decode(text.removeprefix(ENCODED_PROBLEMS_PREFIX)))
        return validate_batch(np.lib.npyio.NpzFile(io.BytesIO(archive), allow_pickle=False))
    except (ValueError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise ValueError(f"problems: cannot decode {text[:40]!r}...: {error}") from None


def find_registered_keywords(env_id: str | None = None) -> list[tuple[str, Any]]:
    """Return the (name, JSON value) pairs registered with `env_id`, or with any grid's id."""
    return [
        (name, convert_to_json(value))
        for spec in gym.registry.values()
        if spec.id == env_id
        or (env_id is None and "gym_atlas.envs.single" in str(spec.entry_point))
        for name, value in spec.kwargs.items()
        if name != "problems"
    ]
