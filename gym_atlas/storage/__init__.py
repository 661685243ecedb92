"""Reading and writing files: atomic writes, YAML with line numbers, archives and saved state."""
