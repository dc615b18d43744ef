"""Manifests: files that list a corpus, read as rows by index."""

from polyfeed.manifest._tsv import Manifest, Row, open_manifest

__all__ = ["Manifest", "Row", "open_manifest"]
