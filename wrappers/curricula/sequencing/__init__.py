"""Fixed sequences of tasks, and the search for one."""
