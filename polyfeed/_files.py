"""Reading small files, and writing files whole or not at all."""

import errno
import logging
import os
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from polyfeed.errors import DataError, RowError

logger = logging.getLogger("polyfeed")

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")

RETRY_WAITS = (0.1, 0.5, 2.0)  # seconds before each further try
_PASSING = (errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT, errno.ENOTCONN, errno.ECONNRESET, errno.EHOSTDOWN)


def retrying(path: PathLike, read: Callable[[], Result]) -> Result:
    """Tries again after the errors that a network file system gives in passing."""
    for wait in RETRY_WAITS:
        try:
            return read()
        except OSError as error:
            if error.errno not in _PASSING:
                raise
            logger.warning("%s: %s; trying again in %g s", path, error.strerror, wait)
            time.sleep(wait)
    return read()


def read_text(path: PathLike) -> str:
    """A UTF-8 file's text, without a byte-order mark and with LF line ends."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RowError(path, line, "not UTF-8 text; save the file as UTF-8") from None


def read_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """The numbered lines that are not blank. ``str.splitlines`` would also split at symbols such as U+2028."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return ((number, line) for number, line in lines if line.strip(" \t"))


def read_arrays(path: PathLike, names: tuple[str, ...], newest_version: int) -> dict[str, NDArray[Any]]:
    """The named arrays of an .npz file. One with no ``version`` counts as version 1."""
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise DataError(f"{path}: damaged, or not an .npz file of plain arrays") from None
    if arrays.get("version", 1) > newest_version:
        raise DataError(f"{path}: format version {arrays['version']} needs a newer polyfeed")
    if missing := [name for name in names if name not in arrays]:
        raise DataError(f"{path}: lacks the arrays {', '.join(missing)}")
    return arrays


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that appears under its name only once it is complete."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())
