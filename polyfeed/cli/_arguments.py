"""Arguments that several subcommands take."""

import argparse
from collections.abc import Callable
from dataclasses import fields

from polyfeed._flags import flag_name
from polyfeed.speech.settings import SpeechSettings


def at_least(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}, not {text}")
        return int(text)

    return integer


def add_shard_flag(parser: argparse.ArgumentParser) -> None:
    def shard(text: str) -> tuple[int, int]:
        number, _, count = text.partition("/")
        if not (number.isdecimal() and count.isdecimal() and int(number) < int(count)):
            raise argparse.ArgumentTypeError(f"must be I/N with I from 0 to N-1, not {text}")
        return int(number), int(count)

    parser.add_argument("--shard", type=shard, default=(0, 1), metavar="I/N", help="do share I of N, counting from 0")


def add_task_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    """Flags that mean what they mean in training."""
    for field in fields(SpeechSettings):
        if field.name in names:
            kind = at_least(0) if field.type is int else str
            parser.add_argument(flag_name(field.name), type=kind, default=field.default, help=field.metadata["help"])
