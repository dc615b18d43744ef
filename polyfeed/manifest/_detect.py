"""Opens a manifest with the reader that its content calls for."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from polyfeed._files import PathLike
from polyfeed.errors import DataError
from polyfeed.manifest._lines import Lines
from polyfeed.manifest._pack import pack_rows
from polyfeed.manifest._rows import Manifest
from polyfeed.manifest._tsv import HEADINGS, TsvManifest
from polyfeed.manifest._wav2vec import Wav2vecManifest, is_wav2vec


def open_manifest(
    path: PathLike,
    *,
    fields: Sequence[str] = ("id", "audio", "text"),
    columns: str | None = None,
    audio_root: PathLike | None = None,
) -> Manifest:
    """The rows of a TSV or of a wav2vec manifest, as a sequence.

    ``fields`` are the ones to read: ``id`` and any of ``audio``, ``text`` and ``codes``. ``columns`` gives their
    zero-based places, such as ``"0,2"``; by default a header names them, or they stand in that order. Relative audio
    paths start at ``audio_root``, or else at the working folder or the manifest's folder, whichever holds the files.
    """
    if "id" not in fields or not set(fields) <= set(HEADINGS.values()):
        raise ValueError(f"fields must be id and any of audio, text and codes, not {fields!r}")
    if packed := pack_rows(path):
        path, columns, audio_root = packed, None, os.path.dirname(packed)
    lines = Lines(path)
    if is_wav2vec(lines):
        return Wav2vecManifest(lines, fields, audio_root)
    return TsvManifest(lines, fields, columns, audio_root)


def open_with_audio(path: PathLike, *, audio_root: PathLike | None = None) -> Manifest:
    """With the audio and whichever of text and codes the manifest has."""
    with suppress(DataError):
        pairs = open_manifest(path, audio_root=audio_root)
        if not re.fullmatch(r"\d+(,\d+)+", pairs[0].text):
            return pairs
    return open_manifest(path, fields=("id", "audio", "codes"), audio_root=audio_root)
