"""Rows with their audio: the index of lengths and faults, streams of a manifest's rows, several corpora, packs."""

from polyfeed.corpus.audio_stream import AudioStream
from polyfeed.corpus.convert import write_tsv
from polyfeed.corpus.extra_columns import check_extra_columns, collate_extra, columns_to_copy
from polyfeed.corpus.index import Index, Measure, repeated_id, require_distinct_ids
from polyfeed.corpus.label_lengths import LabelLengths
from polyfeed.corpus.lengths import AudioLength, Length, describe_row, read_row, read_stretch_of_row, stated_seconds
from polyfeed.corpus.mixing.blending import blend, manifests_of, portions_of
from polyfeed.corpus.mixing.corpus_list import Corpus, is_corpus_list
from polyfeed.corpus.mixing.several import join_corpora, split_corpora, unweighted
from polyfeed.corpus.mixing.size import own_shards, require_room, sample_of
from polyfeed.corpus.noises import RECORDING_RULES, first_microphone, open_corruption
from polyfeed.corpus.pack.parts import RowParts, ShardParts
from polyfeed.corpus.pack.writer import Packing
from polyfeed.corpus.settings import BUCKETS_HELP, MAX_MEASURED_ROWS, STATED_MARGIN, ManifestSettings, NoiseSettings
from polyfeed.corpus.splits import find_split, manifest_stem
from polyfeed.corpus.streams import ManifestStream, RecordingStream, reasons_to_pack

__all__ = ["AudioStream"]
