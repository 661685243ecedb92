"""Renders problems as images or text, and displays or saves the frames."""

import os

from gym_atlas.rendering.frames import tile_up
from gym_atlas.rendering.saving import save_gif, save_png
from gym_atlas.rendering.scenes import as_text, contact_sheet, picture
from gym_atlas.rendering.window import Window

__all__ = ["Window", "as_text", "contact_sheet", "picture", "save_gif", "save_png", "tile_up"]

# pygame prints a banner on import. MiniGrid imports it too; both are imported lazily.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
