"""What the speech task adds to fairseq's search: which symbols it may give, how many, and by which scores."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.sequence_generator import SequenceGenerator

from fairseq_user_dir import options
from fairseq_user_dir.mmspeech.fusion import Fused, Fusion
from fairseq_user_dir.mmspeech.model import MMSpeech
from polyfeed.errors import DataError
from polyfeed.text import SPECIALS, WordList

_USUAL_CTC_WEIGHT, _USUAL_PHONE_WEIGHT = 0.7, 0.3


def allowed_symbols(constraint_range: str | None, default_end: int, size: int) -> torch.Tensor:
    """(size,) bool: True for the ids that decoding may give. The special symbols are always among them."""
    start, end = len(SPECIALS), default_end
    if constraint_range is not None:
        first, _, last = (part.strip() for part in constraint_range.partition(","))
        if not (first.isdecimal() and last.isdecimal() and int(first) < int(last) <= size):
            raise DataError(f"--constraint-range must be START,END within the {size} symbols, not {constraint_range!r}")
        start, end = int(first), int(last)
    ids = torch.arange(size)
    return (ids < len(SPECIALS)) | ((start <= ids) & (ids < end))


def ctc_weight(given: float | None, models: Sequence[Any]) -> float:
    has_ctc = all(getattr(getattr(model, "encoder", None), "text_head", None) is not None for model in models)
    if given is None:
        return _USUAL_CTC_WEIGHT if has_ctc else 0.0
    if not 0 <= given <= 1:
        raise DataError(f"--ctc-weight must be from 0 to 1, not {given}")
    if given and not has_ctc:
        raise DataError("--ctc-weight needs a model that is trained with --text-ctc; of an ensemble, every model")
    return given


def phone_weight(given: float | None, words: WordList | None, models: Sequence[Any]) -> float:
    """Only the reference model is known to give its phones to the search."""
    can_listen = words is not None and words.has_phones and all(isinstance(model, MMSpeech) for model in models)
    if given is None:
        return _USUAL_PHONE_WEIGHT if can_listen else 0.0
    if not 0 <= given < 1:
        raise DataError(f"--phone-weight must be at least 0 and below 1, not {given}")
    if given and not can_listen:
        raise DataError(
            f"--phone-weight {given} needs a --word-list, one --lang, phones that are not from a column, and an "
            "mmspeech model; otherwise give --phone-weight 0"
        )
    return given


def refuse_beside(fusion: Fusion, args: Any) -> None:
    """The options of fairseq's that would pass over the further scores, or be misled by them."""
    for name in ("score_reference", "sampling") if fusion else ():
        if getattr(args, name, False):
            reason = "it takes the decoder alone; give --ctc-weight 0, --word-list none and no --lm-path"
            raise options.refusal(f"generation.{name}", reason)
    if fusion.words is not None and getattr(args, "prefix_size", None):
        raise options.refusal("generation.prefix_size", "the prefix may leave the word list; give --word-list none")


def source_length(inputs: dict[str, Any]) -> int:
    """Of a batch's longest row: its frames, or for text its phones."""
    return int(inputs["fbank_length" if inputs["fbank_masks"][0] else "phone_lengths"].max())


class SpeechSearch(SequenceGenerator):
    """Scales --max-len-a with the audio. fairseq scales it with ``src_tokens``, which here is a fixed prompt."""

    model: Any

    def __init__(
        self, *args: Any, max_len_a: float = 0, max_len_b: int = 200, fusion: Fusion | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, max_len_a=0, max_len_b=max_len_b, **kwargs)
        self.tokens_per_frame, self.spare_tokens = max_len_a, max_len_b
        if fusion:
            self.model = Fused(self.model.models, fusion, self.beam_size, self.vocab_size).eval()

    def _generate(self, sample: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        self.max_len_b = self.tokens_per_frame * source_length(sample["net_input"]) + self.spare_tokens
        if isinstance(self.model, Fused):
            self.model.most_tokens = min(int(self.max_len_b), self.max_len - 1)
        return super()._generate(sample, *args, **kwargs)
