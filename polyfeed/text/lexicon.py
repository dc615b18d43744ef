"""Pronunciation lexicons: MMSpeech's, Kaldi's with or without probabilities, and the Montreal Forced Aligner's."""

import re
from itertools import dropwhile

from polyfeed._files import PathLike, read_lines
from polyfeed.errors import DataError, RowError

_PROBABILITY = re.compile(r"\d*\.\d+(e-?\d+)?|\d+e-\d+")
_WHOLE_NUMBER = re.compile(r"\d+")


def read_lexicon(path: PathLike) -> dict[str, list[str]]:
    """The phones of each word, in lower case. The first entry of a word counts."""
    lexicon: dict[str, list[str]] = {}
    for number, line in read_lines(path):
        word, _, rest = line.strip().partition("\t" if "\t" in line.strip() else " ")
        columns = [column.strip() for column in rest.split("\t")]
        # A column of one number beside the phones is a count or a probability, unless the phones are numbers too.
        spoken = [column for column in columns if not _WHOLE_NUMBER.fullmatch(column)]
        phones = _without_probabilities(spoken) or _without_probabilities(columns)
        if not phones:
            raise RowError(path, number, f"expected a word, a tab and its phones, not {line[:200]!r}")
        lexicon.setdefault(word.strip().lower(), phones)
    if not lexicon:
        raise DataError(f"{path}: has no entries")
    return lexicon


def _without_probabilities(columns: list[str]) -> list[str]:
    words = " ".join(column for column in columns if not _PROBABILITY.fullmatch(column)).split()
    return list(dropwhile(_PROBABILITY.fullmatch, words))
