"""The `gym-atlas` entry point. It imports only the requested subcommand."""

import argparse
import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from gym_atlas.utils import extras

COMMANDS = {
    "train": "train the PPO+GNN agent",
    "eval": "measure a trained agent's solve rate",
    "solve": "plan a problem, or say why it cannot be solved",
    "show": "draw a problem, or a contact sheet of a set",
    "play": "play with the keyboard",
    "report": "plot one or several training runs",
}
_TORCH_COMMANDS = ("train", "eval")
_INTERRUPTED_EXIT_CODE = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the subcommand in `arguments`, by default `sys.argv[1:]`."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="gym-atlas")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(arguments[:1]).command

    atexit.register(_skip_final_collection)
    try:
        extras.require_extra("baselines" if name in _TORCH_COMMANDS else "cli")
        import tyro

        command = importlib.import_module(f"gym_atlas.baselines.cli.{name}")
        run = command.create_main(arguments[1:]) if name == "train" else command.main
        options = (tyro.conf.OmitArgPrefixes, tyro.conf.HelptextFromCommentsOff)
        tyro.cli(run, prog=f"gym-atlas {name}", args=arguments[1:], config=options)
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, extras.MissingExtraError) as error:
        sys.exit(f"gym-atlas {name}: {error}")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_EXIT_CODE)


def _skip_final_collection() -> None:
    """Skip the slow garbage collection of Numba and torch at exit."""
    if "triton" not in sys.modules:  # its bindings would print every uncollected object as a leak
        gc.freeze()
