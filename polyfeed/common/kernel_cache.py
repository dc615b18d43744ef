"""Compiled kernels on disk, in numba's folder and in place of its own files.

numba notices an edit only to a kernel's own file, runs whatever a damaged file holds, and lets two processes that
compile at once mix up their signatures. Here each signature and CPU has one file, with a checksum that also covers
all that the kernel was compiled from.
"""

import inspect
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
import xxhash
from llvmlite import ir
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from polyfeed.common.files import atomic_write

_LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}  # which their versions stand for
_CONSTANTS = (int, float, complex, str, bytes, np.generic, type(None))
_CHECKSUM_SIZE = 16
_IMPORTED_AT = time.time()


class KernelCache(FunctionCache):
    """Raises ``RuntimeError`` where no folder is writable."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path, self._impl.filename_base), function, options)


class _Files:
    """What numba's cache asks of its store. A key holds the signature and the CPU with its features."""

    def __init__(self, stem: Path, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._stem, self._function, self._options = stem, function, options

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = self._path(key).read_bytes()
            if self._sources and content[:_CHECKSUM_SIZE] == self._checksum(key, content[_CHECKSUM_SIZE:]):
                return pickle.loads(content[_CHECKSUM_SIZE:])
        return None

    def save(self, key: Any, compiled: Any) -> None:
        with suppress(OSError):  # such as a full disk
            if self._sources:
                pickled = dumps(compiled)
                with atomic_write(self._path(key)) as file:
                    file.write(self._checksum(key, pickled) + pickled)

    def flush(self) -> None:
        for path in self._stem.parent.glob(f"{self._stem.name}.*.nbc"):
            path.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        return Path(f"{self._stem}.{xxhash.xxh3_64_hexdigest(repr(key[:2]).encode())}.nbc")

    def _checksum(self, key: Any, pickled: bytes) -> bytes:
        return xxhash.xxh3_128_digest(repr([key, self._sources]).encode() + pickled)

    @cached_property
    def _sources(self) -> str | None:
        """A hash of the files whose code is in the kernel, and of the constants that it takes from any file.

        None if one of those files is newer than this process, whose code may then be other than the file's.
        """
        versions = numba.__version__, llvmlite.__version__, np.__version__
        digest = xxhash.xxh3_128(repr([versions, self._options]).encode())
        files = set()
        for part in _parts(self._function, (), {}):
            if isinstance(part, FunctionType):
                files.add(part.__code__.co_filename)
            else:
                digest.update(part)
        for file in sorted(filter(os.path.isfile, files)):  # generated code, as of a dataclass, has none
            digest.update(Path(file).read_bytes())
            if os.stat(file).st_ctime > _IMPORTED_AT:
                return None
        return digest.hexdigest()


def _parts(value: Any, names: tuple[str, ...], seen: dict[int, Any]) -> Iterator[FunctionType | bytes]:
    """The functions and constants that ``value`` leads to. ``names`` are those in the code that refers to it."""
    value = getattr(value, "py_func", value)  # of a kernel or a stage
    value = inspect.unwrap(value) if callable(value) else value  # of an intrinsic
    inner: list[Any] = []
    if isinstance(value, _CONSTANTS):
        yield repr(value).encode()
    elif isinstance(value, ir.Type):  # such as a vector, whose width may differ on one CPU
        yield str(value).encode()
    elif isinstance(value, np.ndarray):
        yield repr([value.dtype, value.shape]).encode() + value.tobytes()
    elif isinstance(value, tuple | list | dict):
        inner = list(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, ModuleType):
        if value.__name__.partition(".")[0] not in _LIBRARIES:
            inner = [vars(value)[name] for name in names if name in vars(value)]
            names = tuple(name for name in names if name not in vars(value))  # modules may import each other
    elif isinstance(value, FunctionType | type) and id(value) not in seen:
        seen[id(value)] = value
        if (value.__module__ or "").partition(".")[0] in _LIBRARIES:
            yield value.__qualname__.encode()
        elif isinstance(value, type):
            inner = [member for member in vars(value).values() if isinstance(member, FunctionType)]
        else:
            yield value
            names = tuple(_names(value.__code__))
            inner = [value.__globals__[name] for name in names if name in value.__globals__]
            inner += [value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
    for each in inner:
        yield from _parts(each, names, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
