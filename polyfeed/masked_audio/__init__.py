"""Spectrograms with masks made in the loader, as EAT and data2vec 2.0 use. Internal: these names may change."""
