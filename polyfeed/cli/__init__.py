"""The ``polyfeed`` command. Each subcommand is a module with ``add_arguments`` and ``run``, which may
return an exit status."""

import argparse
import logging
import sys
from collections.abc import Sequence

from polyfeed.cli import check, codes, convert, masks, pack, prepare, show, whiten
from polyfeed.errors import DataError

_COMMANDS = {
    "check": check,
    "convert": convert,
    "prepare": prepare,
    "codes": codes,
    "pack": pack,
    "show": show,
    "masks": masks,
    "whiten": whiten,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="polyfeed", description="Tools for multi-task speech pretraining.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    args = parser.parse_args(argv)
    logging.basicConfig(format="%(levelname)s: %(message)s")
    try:
        return _COMMANDS[args.command].run(args) or 0
    except (DataError, OSError) as error:
        print(f"polyfeed {args.command}: {error}", file=sys.stderr)
        return 1
