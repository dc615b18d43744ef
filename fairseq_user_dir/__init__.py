"""polyfeed's fairseq plugin. Everything registers here, since fairseq skips its own scan for a loaded package."""

from fairseq_user_dir import masked_audio, mmspeech, scorer

__all__ = ["masked_audio", "mmspeech", "scorer"]
