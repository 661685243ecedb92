"""Reading and writing users' files."""

import errno
import os
import shutil
import stat
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

type PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 8 * 2**20
TEMPORARY_FILE_GLOB = f".{'[0-9a-f]' * 32}.tmp"  # left behind if `write_atomically` is killed


def read_text(path: PathLike) -> str:
    """Return a UTF-8 file's text, or raise a ValueError that names the file."""
    try:
        with _validate_path(path).open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise ValueError(f"{path}: larger than the limit of {MAX_TEXT_BYTES // 2**20} MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: not UTF-8 text, from line {line}: save it as UTF-8") from error


def write_atomically(path: PathLike, content: bytes) -> None:
    """Replace a file so that a crash or a full disk leaves the old one intact.

    The file keeps its permissions, and symbolic links to it remain. A read-only file raises
    PermissionError. A device, a FIFO or an open descriptor such as /dev/stdout is written directly.
    """
    target = _validate_path(path)
    if target.parts[:1] == ("~",):  # it would create a directory named "~"
        raise ValueError(f"{path}: '~' is not expanded here, so write the home directory in full")
    try:
        status = target.stat()
    except FileNotFoundError:
        _replace_file(target.resolve(), content, None)
        return
    descriptor = _find_descriptor(target)
    if descriptor is not None or not stat.S_ISREG(status.st_mode):
        # Reopening a descriptor by its path would truncate a file that the shell appends to.
        output = os.open(target, os.O_WRONLY) if descriptor is None else os.dup(descriptor)
        with os.fdopen(output, "wb") as file:
            file.write(content)
    elif os.access(target, os.W_OK):  # a rename ignores the file's own permissions
        _replace_file(target.resolve(), content, status)
    else:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor that an existing path names, such as 1 for /dev/stdout."""
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    return _find_descriptor(path.parent / path.readlink()) if path.is_symlink() else None


def _replace_file(target: Path, content: bytes, status: os.stat_result | None) -> None:
    """Rename a temporary file to `target`. `status` is that of the existing file, if any."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    # A reader that opened the file under a wider mode would keep its access after a chmod.
    opener = partial(os.open, mode=0o666 if status is None else status.st_mode & 0o600)
    try:
        with open(temporary_path, "xb", opener=opener) as file:
            if status is not None:
                _copy_permissions(target, temporary_path, status)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path, status: os.stat_result) -> None:
    """Copy the group, the mode, the access control list and the owner, as far as is permitted."""
    if destination.stat().st_gid != status.st_gid:
        with suppress(OSError):
            os.chown(destination, -1, status.st_gid)
    with suppress(OSError):  # FAT and some network file systems have no modes
        if destination.stat().st_gid == status.st_gid:
            shutil.copystat(source, destination)
        else:  # another group must get no more access than all other users
            mode = stat.S_IMODE(status.st_mode)
            destination.chmod(mode & (~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3))
    if destination.stat().st_uid != status.st_uid:
        with suppress(OSError):
            os.chown(destination, status.st_uid, -1)


def _validate_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"expected a path, got {path!r}")
    return Path(path)
