"""The lunar lander domain, whose problems are contexts."""
