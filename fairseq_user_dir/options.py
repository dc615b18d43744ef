"""What each option of fairseq's dataset, checkpoint and generation groups does with polyfeed's tasks.

docs/fairseq-options.md shows these tables, and a test holds both against the installed fairseq.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fairseq_user_dir.run_config import RunConfig
from polyfeed.common import flag_name
from polyfeed.errors import DataError


class Refusal(NamedTuple):
    reason: str
    accepted: tuple[Any, ...] = (None, False)  # the default, and any value that changes nothing


WORKING = {
    "dataset": """
        num_workers data_buffer_size max_tokens batch_size required_batch_size_multiple max_tokens_valid
        batch_size_valid train_subset valid_subset gen_subset ignore_unused_valid_subsets disable_validation
        validate_interval validate_interval_updates validate_after_updates fixed_validation_seed max_valid_steps
        grouped_shuffling
    """,
    "checkpoint": """
        save_dir checkpoint_suffix restore_file continue_once finetune_from_model load_checkpoint_on_all_dp_ranks
        reset_dataloader reset_lr_scheduler reset_meters reset_optimizer optimizer_overrides
        save_interval save_interval_updates no_save no_epoch_checkpoints no_last_checkpoints no_save_optimizer_state
        keep_interval_updates keep_interval_updates_pattern keep_last_epochs keep_best_checkpoints
        best_checkpoint_metric maximize_best_checkpoint_metric patience
    """,
    "generation": """
        beam nbest max_len_a max_len_b min_len unnormalized lenpen unkpen temperature no_repeat_ngram_size prefix_size
        score_reference sampling sampling_topk sampling_topp diverse_beam_groups diverse_beam_strength diversity_rate
        retain_dropout retain_dropout_modules lm_path lm_weight
    """,
    "common_eval": "path model_overrides results_path quiet",
}

WITHOUT_EFFECT = {
    "dataset": "skip_invalid_size_inputs_valid_test required_seq_len_multiple dataset_impl update_epoch_batch_itr",
    "generation": """
        no_early_stop no_beamable_mm sacrebleu no_seed_provided eos_token decoding_format
        iter_decode_eos_penalty iter_decode_max_iter iter_decode_force_max_iter iter_decode_with_beam
        iter_decode_with_external_reranker beam_mt max_len_a_mt max_len_b_mt lenpen_mt
    """,
}

_SHARDS = "fairseq-generate would decode every row in every shard; use --distributed-world-size and --distributed-rank"
_NOT_ITERATIVE = "only fairseq's iterative decoders give what it prints"

REFUSED = {
    "dataset.curriculum": Refusal("every epoch is shuffled, the first ones too"),
    "dataset.combine_valid_subsets": Refusal("no further validation sets are looked for; put their rows in one split"),
    "dataset.update_ordered_indices_seed": Refusal("it would break resuming; every epoch is shuffled anew anyway"),
    "dataset.num_shards": Refusal(_SHARDS, (1,)),
    "dataset.shard_id": Refusal(_SHARDS),
    "distributed_training.fix_batches_to_gpus": Refusal("batches are made anew each epoch, so none stays on a GPU"),
    "checkpoint.write_checkpoints_asynchronously": Refusal(
        "fairseq then leaves checkpoint_last.pt stale or missing, and a resume would lose updates"
    ),
    "checkpoint.checkpoint_shard_count": Refusal("a checkpoint is checked and loaded as one file", (1,)),
    "checkpoint.model_parallel_size": Refusal("the models are not divided among ranks", (1,)),
}

# By the speech and fingerspelling tasks. A user's own task may well support them.
REFUSED_IN_DECODING = {
    "generation.match_source_len": Refusal("the source is frames, and a transcript has no token for each"),
    "generation.constraints": Refusal("the rows hold no words for a hypothesis to include"),
    "generation.print_alignment": Refusal("there are no source words to align to"),
    "generation.replace_unk": Refusal("there are no source words to copy"),
    "generation.print_step": Refusal(_NOT_ITERATIVE),
    "generation.retain_iter_history": Refusal(_NOT_ITERATIVE),
    "common_eval.post_process": Refusal(
        "the task turns tokens into text itself", (None, "none", "subword_nmt", "@@", "@@ ")
    ),
}

REFUSED_OF_FINGERSPELLING = {"generation.lm_path": Refusal("only the speech task decodes with a language model")}

# fairseq adds these flags for --bpe sentencepiece.
REFUSED_OF_TOKENISERS = {
    "bpe.sentencepiece_model": Refusal("give the model as --bpe-dir", (None, "???")),
    "bpe.sentencepiece_enable_sampling": Refusal("a text always gets the same tokens"),
    "bpe.sentencepiece_alpha": Refusal("a text always gets the same tokens"),
}


def refusal(key: str, reason: str) -> DataError:
    """``key`` is the option as hydra names it, such as dataset.curriculum."""
    return DataError(f"{flag_name(key.partition('.')[2])} ({key}) is refused: {reason}")


def refuse_options(run: RunConfig, refused: Mapping[str, Refusal]) -> None:
    for key, (reason, accepted) in refused.items():
        value = run.get(key)
        if value is not None and value not in accepted and not run.is_stored(key):
            raise refusal(key, reason)
