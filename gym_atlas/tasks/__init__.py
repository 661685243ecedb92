"""Tasks: propositions, the `RewardMachine` type, its formats and the task samplers."""
