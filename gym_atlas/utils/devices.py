"""Device names, which are parsed without importing torch."""

import re
from typing import Any

from gym_atlas.utils import validation


def is_cuda(device: Any) -> bool:
    """Return whether `device` names a GPU. Raise SettingError if it is neither CPU nor GPU."""
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", str(device)):
        raise validation.SettingError(
            f"device must be 'cpu', 'cuda' or 'cuda:N', got {device!r}", "device"
        )
    return str(device) != "cpu"
