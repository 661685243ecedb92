"""The grid map (`chart`) that an agent builds from its observations, and its route features."""
