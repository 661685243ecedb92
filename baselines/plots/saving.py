"""Writing matplotlib figures to files."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from gym_atlas.storage.files import write_atomically


def save_figure(figure: Figure, path: Path) -> Path:
    """Write `figure` atomically to `path` as a PNG, and return `path`."""
    content = io.BytesIO()
    figure.savefig(content, format="png")
    write_atomically(path, content.getvalue())
    return path
