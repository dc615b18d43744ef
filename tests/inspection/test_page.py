"""What the page holds, read back out of its HTML."""

import shutil

import numpy as np
import pytest
import soundfile
import torch
from support import polyfeed, torchaudio_fbank, write_clip, write_rows

from polyfeed.audio import fbank

MARKUP = '</p> <script> alert() </script> <a href="/page"> &amp; {{ run }} red'


def articles(page, stream):
    (section,) = (each for each in page.find("section") if each.attributes["data-stream"] == stream)
    return section.find("article")


def test_markup_stays_text_and_the_page_needs_no_other_file(tmp_path, corpus, show):
    clip = write_clip(tmp_path / '"><b>.wav', 48000)
    path = write_rows(tmp_path / "<i>.tsv", [("<u>'1'", clip, MARKUP)])
    flags = [*corpus.flags, "--train-stage", 3, "--speech-text-data", path, "--text-data", path]
    page = show(*flags, "--batch-size", 4, "--update", 1)
    assert [each.text for each in page.find("dd", "written")] == [MARKUP] * 2
    assert [each.text for each in page.find("h3")] == ["<u>'1'"] * 2
    assert not any(page.find(tag) for tag in ("script", "b", "i", "u", "link"))
    links = [value for each in page.find() for name, value in each.attributes.items() if name in ("src", "href")]
    assert links and all(link.startswith(("data:", "#")) for link in links)
    assert "one is assumed" in page.find("p", "doubt")[0].text


@pytest.mark.parametrize("stack", [1, 3])
def test_the_sound_is_what_the_features_were_made_of_and_the_masks_are_where_they_differ(tmp_path, corpus, show, stack):
    (tmp_path / "fbank.yaml").write_text(
        "transforms: {_train: [specaugment]}\n"
        "specaugment: {freq_mask_N: 2, freq_mask_F: 9, time_mask_N: 2, time_mask_T: 9, time_mask_p: 1, mask_value: -9}"
    )
    flags = ["--config-yaml-path", tmp_path / "fbank.yaml", "--n-frames-per-step", stack, "--train-stage", 3]
    page = show(*corpus.flags, *flags, "--batch-size", 8, "--update", 8)
    inputs, cards = page.batches[0]["net_input"], articles(page, "pair")
    assert len({card.text.split("speed ")[1][:3] for card in cards}) > 1
    for card, features, length in zip(cards, inputs["fbank"].numpy(), inputs["fbank_length"], strict=True):
        features, masked = features[:length].reshape(-1, 80), card.find("img", "augment")[0].mask()
        assert masked.any() and np.array_equal(masked, features == -9)
        assert np.median(np.abs(fbank(card.find("audio")[0].wave())[: len(features)] - features)[~masked]) < 0.001
        darkness = 255 - card.find("img", "spectrogram")[0].pixels()[..., 0]
        assert np.corrcoef(darkness.ravel(), features.ravel())[0, 1] > 0.99


def test_phone_noise_shows_what_was_there_and_what_the_model_got(corpus, show):
    page = show(*corpus.flags, "--train-stage", 1, "--batch-size", 48, "--update", 1, "--phone-mask-prob", 0.5)
    phones = (corpus.folder / "prepared" / "phones.txt").read_text().split()[::2]
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *phones, "<blank>", "<mask>"]
    spelling = {"red": "R EH1 D", "green": "G R IY1 N", "blue": "B L UW1", "black": "B L AE1 K", "white": "W AY1 T"}
    spelling["pink"] = "P IH1 NG K"
    for card, items in zip(articles(page, "text"), page.batches[0]["net_input"]["phone_items"].tolist(), strict=True):
        (target,), spans = card.find("dd", "target"), card.find("dd", "phones")[0].find("span")
        assert target.text == card.find("dd", "written")[0].text
        assert " ".join(span.text.split()[0] for span in spans) == " ".join(map(spelling.get, target.text.split()))
        got = ["<mask>" if span.attributes["class"] == "masked" else span.text.split()[-1] for span in spans]
        assert got == [symbols[item] for item in items if item != 1]
    assert page.find("dd", "phones") and any(each.find("span", "replaced") for each in page.find("dd", "phones"))


def test_a_cropped_clip_sounds_as_it_was_cropped(tmp_path, show):
    write_rows(tmp_path / "train.tsv", [("a", write_clip(tmp_path / "a.wav", 40000))])
    flags = ["--task", "masked_audio_pretraining", tmp_path, "--mask-type", "span", "--target-length", 50]
    page = show(*flags, "--batch-size", 1, "--update", 3)
    heard = torchaudio_fbank(page.find("audio")[0].wave() / 32768, window_type="hanning")
    assert " s from " in page.text and "Epoch 3" in page.text
    assert torch.allclose((heard + 4.268) / (2 * 4.569), page.batches[0]["net_input"]["source"][0], atol=0.01)


def test_a_noisy_clip_sounds_as_the_model_got_it(tmp_path, corpus, show):
    (tmp_path / "fbank.yaml").write_text("transforms: {}")
    noises = write_rows(tmp_path / "n.tsv", [("n", write_clip(tmp_path / "n.wav", 40000))])
    flags = [*corpus.flags, "--config-yaml-path", tmp_path / "fbank.yaml", "--train-stage", 3, "--batch-size", 1]
    page = show(*flags, "--update", 1, "--noise-data", noises, "--reverb-data", noises, "--noise-prob", 1)
    features, clean = (each.batches[0]["net_input"]["fbank"][0].numpy() for each in (page, show(*flags, "--update", 1)))
    assert np.abs(fbank(page.find("audio")[0].wave()) - features).mean() < 0.01 < 1 < np.abs(clean - features).mean()


def test_stored_features_beside_audio_in_weighted_corpora(tmp_path, corpus, show):
    np.save(tmp_path / "a.npy", np.arange(200 * 80, dtype=np.float32).reshape(200, 80))
    stored, heard = write_rows(tmp_path / "train.tsv", [("stored", "a.npy", "red")]), corpus.folder / "valid.tsv"
    flags = [*corpus.flags, "--train-stage", 3, "--speech-text-data", f"{stored}:1,{heard}:1", "--batch-size", 6]
    cards = articles(show(*flags, "--update", 1), "pair")
    assert [bool(card.find("audio")) for card in cards] == [False] * 3 + [True] * 3
    assert f"{stored}, line 1 · 200 frames of stored features" in cards[0].text and f"{heard}, line" in cards[-1].text
    assert cards[0].find("img", "augment")[0].mask().shape == (200, 80)

    flags = ["--task", "masked_audio_pretraining", tmp_path, "--mask-type", "span", "--target-length", 50]
    page = show(*flags, "--norm-mean", 0, "--norm-std", 0.5, "--batch-size", 1, "--update", 1)
    first_frame = int(page.batches[0]["net_input"]["source"][0, 0, 0]) // 80
    assert f"50 frames of stored features from {first_frame / 100:.2f} s" in page.text


def test_mandarin_with_a_bad_row_and_a_row_to_look_at(tmp_path, shared, mandarin_flags, show):
    clip = shared / "data" / "mandarin" / "audio" / "BAC009S0150W0121.flac"
    wave, rate = soundfile.read(clip)
    rows = [
        ("fine", clip, "其中 有 两个"),
        ("brief", write_clip(tmp_path / "brief.wav", wave[16000:19000], rate), "其中有两个是内因的指标"),
        ("nan", write_clip(tmp_path / "nan.wav", np.append(wave, np.nan), rate, subtype="FLOAT"), "其中"),
    ]
    path = write_rows(tmp_path / "m.tsv", rows)
    page = show(*mandarin_flags, "--train-stage", 3, "--speech-text-data", path, "--batch-size", 4, "--update", 1)
    fine, brief = articles(page, "pair")
    assert (
        fine.find("dd", "written")[0].text == "其中 有 两个" and fine.find("dd", "target")[0].text == "其 中 有 两 个"
    )
    assert fine.find("dd", "phones")[0].text.split()[:4] == ["q", "i2", "zh", "o1"] and not fine.find("p", "warning")
    assert "infeasible for CTC" in brief.find("p", "warning")[0].text
    assert f"{path}, line 3" in page.find("p", "skipped")[0].text


def test_refusals(tmp_path, corpus, capsys):
    (tmp_path / "cut.pt").write_bytes(b"PK\x03\x04" + bytes(100))
    torch.save({"model": {}}, tmp_path / "foreign.pt")
    manifest = shutil.copy(corpus.folder / "train.tsv", tmp_path)
    never_full = ["--batch-size", 48, "--update-freq", 2, "--skip-remainder-batch"]
    for arguments, cause in [
        ([], "give a CHECKPOINT"),
        ([tmp_path / "absent.pt"], "absent.pt: is no checkpoint file"),
        ([tmp_path / "cut.pt"], "cut.pt: damaged"),
        ([manifest], "train.tsv: damaged, or no checkpoint"),
        ([tmp_path / "foreign.pt"], "holds no position"),
        (corpus.flags, "--max-tokens or --batch-size"),
        ([*corpus.flags, "--batch-size", 4, "--update-freq", 0], "--update-freq must be"),
        ([*corpus.flags, *never_full], "leaves no update"),
        ([*corpus.flags, "--batch-size", 4, "--out", manifest], "--out must end in .html"),
    ]:
        assert polyfeed("show", "--update", 1, "--out", tmp_path / "page.html", *arguments) == 1
        assert cause in capsys.readouterr().err and not (tmp_path / "page.html").exists()
