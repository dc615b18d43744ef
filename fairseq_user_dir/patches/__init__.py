"""Whitened patches: the task, a small sparse autoencoder and its criterion."""

from fairseq_user_dir.patches import criterion, model, task

__all__ = ["criterion", "model", "task"]
