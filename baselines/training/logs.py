"""A run's metrics, logged as CSV files and TensorBoard events."""

import csv
import io
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
from tensorboard.compat.proto.summary_pb2 import Summary  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from gym_atlas.storage.files import write_atomically

PROGRESS_FILE, EVALUATIONS_FILE = "progress.csv", "evaluations.csv"
SAMPLES_DIRECTORY = "samples"


def read_rows(path: Path) -> list[dict[str, float]]:
    """Return the rows of a CSV log of any size, omitting a last line truncated by a crash."""
    try:
        with path.open("rb") as file:
            return list(_parse_rows(file))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error


class MetricsLogger:
    """Writes rows of metrics. Existing rows after `steps`, the checkpoint's step, are discarded."""

    def __init__(self, run_directory: Path, steps: int) -> None:
        self.run_directory = run_directory
        self._columns = {
            name: _truncate_log(steps, run_directory / name)
            for name in (PROGRESS_FILE, EVALUATIONS_FILE)
        }
        self._events_path = run_directory / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
        self._events_path.parent.mkdir(exist_ok=True)
        self._add_event(file_version="brain.Event:2")
        self._add_event(step=steps + 1, session_log=SessionLog(status=SessionLog.START))

    def write_row(self, name: str, row: dict[str, float]) -> None:
        """Append `row`, which needs a `steps` key, to the log `name`. New keys add columns."""
        path = self.run_directory / name
        if row.keys() <= set(self._columns[name]):
            _append_bytes(path, _encode_csv([_format_cells(row, self._columns[name])]))
        else:
            columns = self._columns[name] = list(row | dict.fromkeys(self._columns[name]))
            lines = [_format_cells(logged_row, columns) for logged_row in (*read_rows(path), row)]
            write_atomically(path, _encode_csv([columns, *lines]))
        values = [{"tag": f"{path.stem}/{key}", "simple_value": row[key]} for key in row]
        self._add_event(step=int(row["steps"]), summary=Summary(value=values))

    def _add_event(self, **fields: Any) -> None:
        """Write synchronously: a `SummaryWriter`'s thread prints a traceback on a full disk."""
        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), **fields).SerializeToString())
        _append_bytes(self._events_path, record.getvalue())


def _parse_rows(file: BinaryIO) -> Iterator[dict[str, float]]:
    reader = csv.DictReader(line.decode("utf-8-sig") for line in file if line.endswith(b"\n"))
    try:
        for row in reader:
            yield {name: float(cell) for name, cell in row.items()}
    except (ValueError, TypeError, csv.Error) as error:
        raise ValueError(f"{file.name}: damaged near line {reader.line_num} ({error})") from error


def _truncate_log(steps: int, path: Path) -> list[str]:
    """Drop the rows after `steps` in place, without extra memory or disk; return the columns."""
    columns, size, has_reached_checkpoint = [], 0, False
    path.touch()
    with path.open("r+b") as file:
        try:
            for row in _parse_rows(file):
                if row["steps"] > steps:
                    break
                columns, size, has_reached_checkpoint = (
                    list(row),
                    file.tell(),
                    row["steps"] == steps,
                )
        except ValueError:
            if (
                not has_reached_checkpoint
            ):  # a power failure may corrupt rows that are discarded anyway
                raise
        file.truncate(size)
    return columns


def _append_bytes(path: Path, content: bytes) -> None:
    """Append all of `content` or, if the disk is full, none of it."""
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            file.truncate(size)
            raise


def _format_cells(row: dict[str, float], columns: list[str]) -> list[str]:
    return [f"{row.get(column, math.nan):.12g}" for column in columns]


def _encode_csv(lines: list[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().encode()
