"""Rows as a clean TSV with a header, which reads back as the same rows."""

from collections.abc import Sequence

from polyfeed.manifest._rows import Row

_BREAKS = str.maketrans("\t\r\n", "   ")


def header_line(fields: Sequence[str]) -> str:
    """``fields`` are attributes of ``Row``."""
    return "\t".join(fields) + "\n"


def row_line(row: Row, fields: Sequence[str]) -> str:
    values = (getattr(row, field) for field in fields)
    return "\t".join("" if value is None else str(value).translate(_BREAKS) for value in values) + "\n"
