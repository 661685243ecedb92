"""Operators that derive a new problem from an existing one: mutation and hindsight relabeling."""
