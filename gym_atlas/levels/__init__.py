"""Levels: tiles, the `Level` type, its text formats and the room sampler."""
