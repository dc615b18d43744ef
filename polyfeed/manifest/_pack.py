"""Packs."""

from polyfeed._files import PathLike


def pack_rows(path: PathLike) -> str | None:
    """The TSV of a pack's rows, once the pack is found whole; None where ``path`` is no pack."""
    return None
