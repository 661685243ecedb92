"""Adapters for RL libraries, one module per library. Importing this package imports none."""
