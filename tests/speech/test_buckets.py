"""--num-batch-buckets and --max-target-tokens on real rows of each kind of audio."""

import logging

import pytest
import soundfile
import torch
from support import set_up_task, write_rows
from waveform_corpus import write_split

from polyfeed.loading import open_loader
from polyfeed.masked_audio import Collater, MaskedAudioSettings, open_masked_split
from polyfeed.speech import SpeechData
from polyfeed.waveform import FINETUNING, HUBERT, open_waveform_split, read_dictionaries, waveform_settings


def shapes_in(value):
    """Of every tensor."""
    if isinstance(value, dict | list):
        return tuple(map(shapes_in, value.values() if isinstance(value, dict) else value))
    return tuple(value.shape) if isinstance(value, torch.Tensor) else None


def bare(loader, place, step, number=1):
    """A planned batch, padded only to its longest row."""
    stream, (rows, keys) = loader.mixture.streams[place], loader.planner[number][step][place]
    return stream.collate(list(map(stream.load, rows.tolist(), keys.tolist())))


@pytest.mark.parametrize("more", [[], ["--device-front-end"]], ids=["in workers", "on the device"])
def test_each_stream_has_few_shapes_and_their_padding_changes_no_loss(corpus, more):
    task, cfg = set_up_task(*corpus.flags, "--num-batch-buckets", 3, "--dropout", 0, "--text-ctc", "--code-ctc", *more)
    model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
    loader = open_loader(task.open_split("train", True), batch_size=6)
    samples = list(loader)
    for slot in range(3):
        batches = [sample[slot] for sample in samples if sample[slot]]
        assert len({shapes_in([batch, task.finish(batch, torch.float32)]) for batch in batches}) <= 3 + 1
    was_padded, places = False, [stream.name for stream in loader.mixture.streams]
    for step, sample in enumerate(samples[:3]):
        slots = zip(("pair", "text", "audio"), sample, strict=True)
        plain, logs = tuple(batch and bare(loader, places.index(name), step) for name, batch in slots), []
        was_padded |= shapes_in(list(plain)) != shapes_in(list(sample))
        for each in (sample, plain):
            torch.manual_seed(step)
            logs.append(
                {name: float(value) for name, value in criterion(model, task.finish(each, torch.float32))[2].items()}
            )
        assert logs[0] == pytest.approx(logs[1], rel=1e-4) and logs[0]["msp_count"] > 0
    assert was_padded


@pytest.fixture
def stated(corpus, tmp_path):
    """Its durations are 30 ms short."""
    rows = [[*row, round(soundfile.info(row[1]).duration - 0.03, 2)] for row in corpus.rows()]
    return write_rows(tmp_path / "train.tsv", [("id", "path", "text", "duration"), *rows])


def test_stated_durations_keep_the_shapes_and_targets_are_counted_once(corpus, stated, caplog):
    def pairs(**settings):
        files = {"speech_text_data": stated, "max_measured_rows": 0, "train_stage": 3, "mix_ratio": "1:0:0"}
        data = SpeechData(corpus.folder / "prepared", **files, **settings)
        return [batch for batch, _ in open_loader(data.split("train"), batch_size=8, max_target_tokens=12)]

    caplog.set_level(logging.INFO)
    plain, bucketed = pairs(), pairs(num_batch_buckets=3)
    assert caplog.text.count("counting the labels of 48 rows") == 1
    assert max(batch["target"].numel() for batch in plain + bucketed) == 12
    assert sum(batch["nsentences"] for batch in plain) == sum(batch["nsentences"] for batch in bucketed) == 48
    assert len(set(map(shapes_in, bucketed))) <= 3 + 1 < len(set(map(shapes_in, plain)))


@pytest.mark.parametrize("on_device", [False, True])
def test_masked_audio_masks_no_padding_and_the_same_cells_as_without_buckets(stated, on_device):
    chosen = {"mask_type": "span", "mask_length": 2, "cell_frames": 2, "device_front_end": on_device}
    settings = MaskedAudioSettings(num_batch_buckets=3, max_measured_rows=0, **chosen)
    loader = open_loader(open_masked_split(settings, stated, True), batch_size=6)
    batches, finish = list(loader), Collater(settings.completed()).finish
    assert len({shapes_in([batch, finish(batch, torch.float32)]) for batch in batches}) == 3
    for step, batch in enumerate(batches):
        padded, plain = (finish(each, torch.float32)["net_input"] for each in (batch, bare(loader, 0, step)))
        cells = plain["padding_mask"].size(1)
        assert torch.equal(padded["precomputed_mask"][:, :cells], plain["precomputed_mask"])
        assert padded["padding_mask"][:, cells:].all() and not padded["precomputed_mask"][:, cells:].any()
        torch.testing.assert_close(padded["source"][:, : 2 * cells], plain["source"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "keys",
    [
        {"task": FINETUNING, "labels": "ltr", "autoregressive": True},
        {"task": HUBERT, "labels": ["km", "ltr"], "label_rates": "100,-1"},
    ],
)
def test_waveforms_have_few_shapes_with_their_labels(tmp_path, keys):
    data = write_split(tmp_path, "train", range(8000, 14000, 250))
    settings = waveform_settings({"data": str(data), "num_batch_buckets": 3, **keys})
    loader = open_loader(
        open_waveform_split(settings, read_dictionaries(settings, "train"), "train", True), batch_size=2
    )
    batches = list(loader)
    assert len(set(map(shapes_in, batches))) == 3
    for step, batch in enumerate(batches):
        ours, plain = (each.get("target_list", [each.get("target")])[-1] for each in (batch, bare(loader, 0, step)))
        assert torch.equal(ours[:, : plain.size(1)], plain) and (ours[:, plain.size(1) :] == 1).all()
