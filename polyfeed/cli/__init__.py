"""The ``polyfeed`` command. Each subcommand is a module with ``add_arguments`` and ``run``."""

import argparse
import logging
import sys
from collections.abc import Sequence

from polyfeed.cli import codes, masks, prepare, whiten
from polyfeed.errors import DataError

_COMMANDS = {"prepare": prepare, "codes": codes, "masks": masks, "whiten": whiten}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="polyfeed", description="Tools for multi-task speech pretraining.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    args = parser.parse_args(argv)
    logging.basicConfig(format="%(levelname)s: %(message)s")
    try:
        _COMMANDS[args.command].run(args)
    except (DataError, OSError) as error:
        print(f"polyfeed {args.command}: {error}", file=sys.stderr)
        return 1
    return 0
