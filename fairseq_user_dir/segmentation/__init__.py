"""Image segmentation: the task, a small U-Net and its criterion."""

from fairseq_user_dir.segmentation import criterion, model, task

__all__ = ["criterion", "model", "task"]
