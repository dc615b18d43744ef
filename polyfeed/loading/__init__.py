"""Turns streams of rows into shuffled, length-bucketed, resumable batches. Internal: these names may change."""
