"""Proximal policy optimisation: rollouts, the update and data parallelism."""
