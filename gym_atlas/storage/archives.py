"""Arrays in one compressed, versioned file: a NumPy `.npz` with a JSON header and no pickles."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from gym_atlas.storage.files import PathLike, write_atomically
from gym_atlas.utils.jit import Array

MAX_BYTES = 2**30
"""The default limit on a file's uncompressed size. A format may pass a higher `limit`."""

_HEADER_NAME = "header.json"
_ARRAY_SUFFIX = ".npy"
_ZIP_SIGNATURE = b"PK"
_MAX_ARRAY_HEADER_BYTES = 10_000  # NumPy's reader rejects a longer description of a dtype
# The exceptions that zipfile, json and NumPy raise on corrupt input.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, RuntimeError),
    *(ValueError, TypeError, SyntaxError, TokenError, OverflowError, MemoryError),
)


def save_arrays(
    path: PathLike,
    kind: str,
    version: int,
    arrays: Mapping[str, Array],
    meta: Mapping[str, Any],
    limit: int = MAX_BYTES,
) -> None:
    """Write `arrays` and the JSON data `meta` atomically. `kind` and `version` name the format."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(_HEADER_NAME, "w") as member:
            member.write(json.dumps({"kind": kind, "version": version, "meta": meta}).encode())
        _check_size(path, sum(array.nbytes for array in arrays.values()), limit)
        for name, array in arrays.items():
            with archive.open(
                name + _ARRAY_SUFFIX, "w", force_zip64=array.nbytes > MAX_BYTES
            ) as member:
                np.save(member, array, allow_pickle=False)
            _check_array_member(path, name, array, archive.infolist()[-1])
        _check_members(path, archive, limit)  # never write what could not be read back
    _check_size(path, content.tell(), limit)
    write_atomically(path, content.getvalue())


def load_arrays(
    path: PathLike, kind: str, version: int, limit: int = MAX_BYTES
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Read what `save_arrays` wrote, or raise a ValueError that names the file and the error.

    The arrays pass a checksum, but are untrusted input: validate them before a kernel reads them.
    """
    if not is_archive(path):
        raise ValueError(f"{path}: not a gym-atlas {kind} file")
    _check_size(path, Path(path).stat().st_size, limit)
    with _convert_read_errors(path):
        archive = zipfile.ZipFile(path)
    with archive:
        _check_members(path, archive, limit)
        meta = _read_header(path, archive, kind, version)
        with _convert_read_errors(path):
            names = [name for name in archive.namelist() if name != _HEADER_NAME]
            return {
                name.removesuffix(_ARRAY_SUFFIX): _read_array(archive, name) for name in names
            }, meta


def is_archive(path: PathLike) -> bool:
    """Return whether a file starts with the ZIP signature. Its name and the rest are ignored."""
    try:
        with Path(path).open("rb") as file:
            return file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error


def _read_header(
    path: PathLike, archive: zipfile.ZipFile, kind: str, version: int
) -> dict[str, Any]:
    if _HEADER_NAME not in archive.namelist():
        raise ValueError(f"{path}: not a gym-atlas {kind} file")
    with _convert_read_errors(path):
        header = json.loads(archive.read(_HEADER_NAME))
        found_kind, found_version, meta = header["kind"], header["version"], {**header["meta"]}
    if found_kind != kind:
        raise ValueError(f"{path}: expected a {kind!r} file, got a {found_kind!r} file")
    if found_version != version:
        is_newer = isinstance(found_version, int) and found_version > version
        raise ValueError(
            f"{path}: format version {found_version!r} is unknown: this release reads version "
            f"{version}{', so try a newer gym-atlas' if is_newer else ''}"
        )
    return meta


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        array: Array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is compared only at the end
            raise ValueError(f"{name} is longer than its shape")
    return array


def _check_array_member(path: PathLike, name: str, array: Array, member: zipfile.ZipInfo) -> None:
    """Raise ValueError if `load_arrays` would reject a written array or give it another name."""
    if member.filename != name + _ARRAY_SUFFIX:
        raise ValueError(f"{path}: {name!r} is not a valid name for an array in a ZIP file")
    if (header_size := member.file_size - array.nbytes) > _MAX_ARRAY_HEADER_BYTES:
        raise ValueError(
            f"{path}: the dtype of {name!r} needs a header of {header_size:,} bytes, past the "
            f"limit of {_MAX_ARRAY_HEADER_BYTES:,}: use fewer fields"
        )


def _check_members(path: PathLike, archive: zipfile.ZipFile, limit: int) -> None:
    members = archive.infolist()
    _check_size(path, sum(member.file_size for member in members), limit)
    # zipfile enforces a member's declared size only for these two compression methods.
    if any(
        member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members
    ):
        raise ValueError(f"{path}: damaged, or compressed by a method other than deflate")


def _check_size(path: PathLike, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{path}: holds {size:,} bytes, past the limit of {limit:,}")


@contextmanager
def _convert_read_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except _CORRUPTION_ERRORS as error:
        raise ValueError(f"{path}: truncated or damaged ({error})") from error
