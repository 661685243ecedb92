"""The simulation engine: transition functions shared by CPU and GPU, and the CPU's batch loops."""
