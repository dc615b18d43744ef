import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from landmarks.helpers import assert_close, clip, plain_features
from PIL import Image

from polyfeed.errors import DataError
from polyfeed.landmarks import flip, preprocess, resize

LENGTHS = st.integers(1, 40)
FEW = settings(max_examples=25)


@FEW
@given(st.integers(0, 40), st.integers(3, 30), st.booleans(), st.booleans(), st.sampled_from([0, 0.3, 0.9, 1]))
def test_preprocess_is_its_plain_statement(frames, max_length, speed, acceleration, missing):
    points = clip(frames, frames, missing)
    x = torch.tensor(points)
    assert_close(
        preprocess(x, max_length, speed, acceleration), plain_features(points, max_length, speed, acceleration)
    )
    assert_close(x, points, 0)


@FEW
@given(LENGTHS, LENGTHS)
def test_bilinear_is_torchs(frames, length):
    x = torch.from_numpy(clip(frames, missing=0))
    wanted = torch.nn.functional.interpolate(x.permute(1, 2, 0), length, mode="linear").permute(2, 0, 1)
    assert_close(resize(x, length, "bilinear"), wanted)


@FEW
@given(LENGTHS, LENGTHS)
def test_nearest_takes_the_frame_under_each_centre(frames, length):
    taken = resize(torch.arange(frames)[:, None, None].expand(-1, 1, 2), length, "nearest")[:, 0, 0].numpy()
    assert (np.abs(taken + 0.5 - (np.arange(length) + 0.5) * frames / length) <= 0.5 + 1e-9).all()


@FEW
@given(LENGTHS, st.integers(0, 40))
def test_stretching_by_bicubic_is_pillows(frames, more):
    points = clip(frames, missing=0)
    wanted = Image.fromarray(points.reshape(frames, -1)).resize((236, frames + more), Image.Resampling.BICUBIC)
    # Pillow does not round positions to 1/1024 of a frame.
    assert_close(resize(torch.from_numpy(points), frames + more, "bicubic").flatten(1), np.asarray(wanted), 1e-3)


@pytest.mark.parametrize(("method", "gap"), [("nearest", 2), ("bilinear", 4), ("bicubic", 8)])
def test_a_missing_point_reaches_no_other_point_and_only_frames_that_blend_it(method, gap):
    x = torch.from_numpy(clip(10, missing=0))
    x[5, 80] = np.nan
    assert resize(x, 20, method).isnan().sum(dim=0).tolist() == [[gap * (point == 80)] * 2 for point in range(118)]
    assert_close(resize(x, 10, method), x, 0)


def test_two_flips_undo_each_other_in_any_layout_and_type():
    x = torch.from_numpy(clip(6))
    for given_as in (x, x.double().requires_grad_(), x.permute(2, 1, 0).contiguous().permute(2, 1, 0), x.numpy()):
        assert_close(flip(flip(given_as)), x, 1e-7)
    assert flip(x[:0]).shape == (0, 118, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: preprocess(x.flatten(1), 9, False, False), r"shape \(frames, 118, 2\), not \(4, 236\)"),
        (lambda x: preprocess(x[None], 9, False, False), r"not \(1, 4, 118, 2\)"),
        (lambda x: preprocess(x, 0, False, False), "max_length must be a whole number of at least 1, not 0"),
        (lambda x: flip(x[:, :21]), r"not \(4, 21, 2\)"),
        (lambda x: flip(x[..., [0, 1, 1]]), r"not \(4, 118, 3\)"),
        (lambda x: flip(x / 0), "infinite at frame 0, point 0"),
        (lambda x: resize(x, 3, "cubic"), "one of bilinear, bicubic, nearest, not 'cubic'"),
        (lambda x: resize(x, -1, "nearest"), "length must be a whole number of at least 0, not -1"),
        (lambda x: resize(x, 2.5, "nearest"), "not 2.5"),
        (lambda x: resize(x[:0], 3, "nearest"), "nothing to resize"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(DataError, match=message):
        call(torch.ones(4, 118, 2))
