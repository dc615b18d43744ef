"""Fingerspelling from landmarks: the task, a small encoder-decoder, its criterion and its score."""

from fairseq_user_dir.landmarks import criterion, model, scorer, task

__all__ = ["criterion", "model", "scorer", "task"]
