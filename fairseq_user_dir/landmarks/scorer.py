"""``--scoring phrase_cer``: all edits over all characters, spaces and punctuation included."""

from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.scoring import BaseScorer, register_scorer
from rapidfuzz.distance import Levenshtein

NAME = "phrase_cer"


@register_scorer(NAME, dataclass=FairseqDataclass)
class PhraseScorer(BaseScorer):
    def __init__(self, cfg: Any = None) -> None:
        super().__init__(cfg)
        self.edits = self.characters = 0

    def add_string(self, ref: str, pred: str) -> None:
        self.edits += Levenshtein.distance(ref, pred)
        self.characters += len(ref)

    def score(self) -> float:
        return 100 * self.edits / max(self.characters, 1)

    def result_string(self) -> str:
        return f"CER {self.score():.2f}% ({self.edits} edits in {self.characters} characters)"
