"""Sharing one curriculum between processes."""
