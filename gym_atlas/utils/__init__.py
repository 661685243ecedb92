"""Argument validation, optional dependencies, and the support code of Numba kernels."""
