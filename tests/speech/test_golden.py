"""Validation batches against those recorded from MMSpeech's own dataset, through the fairseq task."""

import json

import numpy as np
import pytest
import torch
from rapidfuzz.distance import Levenshtein
from support import assert_same, set_up_task

from polyfeed.speech.collate import finish_on_device


def batches(shared, lang, manifest):
    ofa, golden = shared / "data/ofa", shared / "golden/speech"
    flags = {
        "zh": ["--bpe", "bert", "--bpe-dir", ofa / "BERT_CN_dict", "--phone-dict-path", ofa / "phone/phone_dict.txt"],
        "en": ["--bpe", "gpt2", "--bpe-dir", ofa / "BPE", "--phone-dict-path", golden / "en_phone_dict.txt"],
    }[lang] + ["--text2phone-path", ofa / "phone/text2phone_dict.txt"] * (lang == "zh")
    task, _ = set_up_task(
        *(manifest, *flags, "--lang", lang, "--valid-data", manifest, "--speech-text-selected-cols", "0,1,2"),
        *("--train-stage", 3, "--max-tgt-length", 128, "--config-yaml-path", golden / "plain.yaml"),
        *("--audio-code-dict-size", 30000, "--code-dict-size", 0, "--num-bins", 0),
        *("--max-src-length", 256, "--patch-image-size", 384, "--max-image-size", 512, "--eval-remove-bpe"),
    )
    task.load_dataset("valid")
    iterator = task.get_batch_iterator(task.dataset("valid"), max_sentences=1).next_epoch_itr(shuffle=False)
    return task, {batch["id"][0]: batch for batch in iterator}


@pytest.mark.parametrize(("lang", "folder", "agreement"), [("zh", "mandarin", 1.0), ("en", "english", 0.985)])
def test_batches_match_the_original(shared, lang, folder, agreement):
    task, ours = batches(shared, lang, shared / "data" / folder / "all.tsv")
    edits = phones = 0
    for golden in map(json.loads, (shared / f"golden/speech/{lang}_valid.jsonl").read_text().splitlines()):
        batch = finish_on_device(ours[golden["id"]], torch.float32)
        inputs = batch["net_input"]
        assert batch["target"].tolist() == [golden["target"]]
        assert inputs["src_tokens"].tolist() == [golden["src_tokens"]]
        assert inputs["prev_output_tokens"].tolist() == [golden["prev_output_tokens"]]
        assert inputs["fbank"].shape == (1, golden["frames"], 80)
        np.testing.assert_allclose(inputs["fbank"][0].mean(0), golden["bin_means"], atol=2e-3)
        allowed = torch.arange(len(task.tgt_dict)) < golden["allowed_ids"]
        assert torch.equal(batch["constraint_masks"], allowed.expand(1, len(golden["target"]), -1))
        edits += Levenshtein.distance(inputs["phone_items"][0].tolist(), golden["phone_items"])
        phones += len(golden["phone_items"])
    print(f"{lang}: {1 - edits / phones:.2%} of {phones} phones agree")
    assert phones > 1000 and 1 - edits / phones >= agreement


def test_word_segmented_mandarin_gives_the_same_batches(shared):
    plain, segmented = (
        batches(shared, "zh", shared / "data/mandarin" / name)[1] for name in ("all.tsv", "segmented.tsv")
    )
    del segmented["BAC009S0252W0153"]  # transcribed differently in the two files
    assert len(segmented) == 109
    assert_same(segmented, {name: plain[name] for name in segmented})
