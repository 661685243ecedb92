"""Reads the episodes that were recorded from the ATLAS authors' implementation."""

import gzip
import json

from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT

LETTERS = {"unseen": "?", "empty": ".", "wall": "#", "ball": "o", "box": "s", "key": "k"}


def format_cell(object_index, colour_index, state):
    name, colour = IDX_TO_OBJECT[object_index], IDX_TO_COLOR[colour_index]
    if name in ("unseen", "empty"):
        return LETTERS[name] * 2
    return ("+-x"[state] if name == "door" else LETTERS[name]) + colour[0].replace(
        "g", "#" if colour == "grey" else "g"
    )


def format_rows(image):
    return [" ".join(format_cell(*cell) for cell in row) for row in image.swapaxes(0, 1).tolist()]


def read_traces(atlas_data):
    files = sorted((atlas_data / "traces").glob("*.jsonl.gz"))
    traces = [
        json.loads(line)
        for path in files
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    assert len(traces) >= 275
    return traces
