"""Where a manifest's relative audio paths start."""

import os
from collections.abc import Iterable

from polyfeed.errors import RowError


def choose_audio_folder(manifest: str, samples: Iterable[tuple[int, str]]) -> str:
    """The working folder (MMSpeech's rule) or the manifest's own, whichever holds more of the sampled (line, path)."""
    folders = [os.path.dirname(os.path.abspath(manifest)), os.getcwd()]
    hits = [0, 0]
    for line, path in samples:
        candidates = [os.path.join(folder, path) for folder in folders]
        found = [os.path.isfile(candidate) for candidate in candidates]
        if all(found) and not os.path.samefile(*candidates):
            raise RowError(manifest, line, f"{path} could be {' or '.join(candidates)}; choose with --audio-root")
        hits = [count + hit for count, hit in zip(hits, found, strict=True)]
    return folders[hits[1] > hits[0]]
