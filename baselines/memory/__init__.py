"""The agent's rule-based memory: visit times and a map of the grid."""
