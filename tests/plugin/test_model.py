import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import set_up_task

from polyfeed.masks._device_spans import draw_span_mask


@pytest.fixture(scope="module")
def model(corpus):
    task, cfg = set_up_task(*corpus.flags)
    torch.manual_seed(0)
    return task.build_model(cfg.model).eval()


@pytest.mark.parametrize("stage", [1, 3])
def test_a_rows_output_does_not_depend_on_padding(corpus, model, stage):
    together = corpus.loader("valid", train_stage=stage).example()
    logits = dict(zip(together["id"], model(**together["net_input"])[0], strict=True))
    for alone in corpus.loader("valid", batch_size=1, train_stage=stage):
        expected = model(**alone["net_input"])[0][0]
        torch.testing.assert_close(logits[alone["id"][0]][: len(expected)], expected, atol=1e-5, rtol=1e-5)


def test_decoding_token_by_token_with_reordering_gives_the_training_logits(corpus, model):
    inputs = corpus.loader("valid").example()["net_input"]
    expected, encoded = model(**inputs)
    tokens, state, order = inputs["prev_output_tokens"], {}, torch.tensor([4, 0, 0, 2, 1])
    for step in range(tokens.size(1)):
        logits, _ = model.decoder(tokens[:, : step + 1], encoded, state)
        torch.testing.assert_close(logits[:, 0], expected[:, step], atol=1e-5, rtol=1e-5)
        model.decoder.reorder_incremental_state(state, order)
        tokens, expected, encoded = tokens[order], expected[order], model.encoder.reorder_encoder_out(encoded, order)


def test_nothing_is_made_on_the_default_device(corpus):
    """With the default device elsewhere, any tensor made without the input's device fails, as it would on a GPU."""
    task, cfg = set_up_task(*corpus.flags, "--label-smoothing", 0.1)
    model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
    sample = corpus.loader().example()
    with torch.device("meta"):
        loss, _, log = criterion(model, sample)
        loss.backward()
    assert loss.isfinite() and not any(value.is_meta for value in log.values() if torch.is_tensor(value))


@pytest.mark.parametrize(("arch", "millions"), [("mmspeech_base", 145), ("mmspeech_large", 510)])
def test_larger_sizes_build_and_their_configs_reach_spawned_ranks(corpus, arch, millions):
    from fairseq.models import MODEL_DATACLASS_REGISTRY, MODEL_REGISTRY

    task, _ = set_up_task(*corpus.flags)
    cfg = pickle.loads(pickle.dumps(MODEL_DATACLASS_REGISTRY[arch]()))
    with torch.device("meta"):
        model = MODEL_REGISTRY[arch].build_model(cfg, task)
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6) == millions


@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=5), probability=st.floats(0, 1), span=st.integers(1, 12)
)
def test_span_masks_stay_inside_their_rows(lengths, probability, span):
    torch.manual_seed(0)
    mask = draw_span_mask(torch.tensor(lengths), 40, probability, span)
    for row, length in zip(mask, lengths, strict=True):
        assert not row[length:].any() and row.sum() <= probability * length + span
        assert row.sum() == 0 or (probability > 0 and row.sum() >= min(span, length - 1) > 0)


@pytest.mark.parametrize("probability", [0.3, 0.7])
def test_span_masks_cover_the_share_that_fairseqs_do(probability):
    import numpy as np
    from fairseq.data.data_utils import compute_mask_indices

    torch.manual_seed(0), np.random.seed(0)
    theirs = np.mean([compute_mask_indices((1, 300), None, probability, 10).mean() for _ in range(500)])
    assert draw_span_mask(torch.full((500,), 300), 300, probability, 10).float().mean() == pytest.approx(
        theirs, abs=0.01
    )
