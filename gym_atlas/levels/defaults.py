"""The view size and step limit that the engine and the MiniGrid export both default to."""

DEFAULT_VIEW_SIZE = 5
DEFAULT_MAX_STEPS = 512
