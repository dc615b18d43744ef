"""MMSpeech (Zhou et al., 2022): the task, a reference model and its criterion."""

from fairseq_user_dir.mmspeech import criterion, model, task

__all__ = ["criterion", "model", "task"]
