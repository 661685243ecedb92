"""The reference PPO+GNN agent, its evaluation and the command line."""
