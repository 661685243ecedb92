"""The `gym-atlas` command, with one module for each subcommand."""
