"""Masked-audio pretraining: the task, a small reconstruction model and its criterion."""

from fairseq_user_dir.masked_audio import criterion, model, task

__all__ = ["criterion", "model", "task"]
