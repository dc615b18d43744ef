"""polyfeed's fairseq plugin. Everything registers here, since fairseq skips its own scan for a loaded package."""

from fairseq_user_dir import scorer
from fairseq_user_dir.mmspeech import criterion, model, task

__all__ = ["criterion", "model", "scorer", "task"]
