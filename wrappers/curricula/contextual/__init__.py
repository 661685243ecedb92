"""Curriculum methods over continuous context spaces."""
