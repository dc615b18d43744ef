"""Errors that blame the user's input and say where it is."""

import os

__all__ = ["DataError", "RowError"]


class DataError(ValueError):
    """A file or a setting cannot be used. The message names it and the cause."""


class RowError(DataError):
    """One line of a file cannot be used."""

    def __init__(self, path: str | os.PathLike[str], line: int, cause: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}")
        self.path, self.line, self.cause = os.fspath(path), line, cause

    def __reduce__(self) -> tuple[type["RowError"], tuple[str, int, str]]:
        return type(self), (self.path, self.line, self.cause)
