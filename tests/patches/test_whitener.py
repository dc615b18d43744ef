"""Fitting, whitening, the stored whitener and the pictures."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.decomposition import PCA
from support import FIXTURES
from threadpoolctl import threadpool_limits

from polyfeed.errors import DataError
from polyfeed.patches import PatchDataset, Whitener, fit_whitener, normalise_channels, save_tiles


@pytest.fixture(scope="module")
def patches(images):
    """2,560 of 4x4."""
    return images.reshape(40, 8, 4, 8, 4, 3).swapaxes(2, 3).reshape(-1, 4, 4, 3)


def centred(patches):
    rows = patches.reshape(len(patches), -1).astype(np.float64)
    return rows - rows.mean(axis=1, keepdims=True)


def test_on_cifar_the_covariance_is_the_identity_and_the_components_are_scikit_learns(shared, tmp_path):
    sheet = Image.open(shared / "data/cifar/cifar10_batch_0.png").convert("RGB")
    np.save(tmp_path / "cifar.npy", np.reshape(sheet, (1000, 32, 32, 3)))
    dataset = PatchDataset(tmp_path / "cifar.npy")
    whitener, codes, rows = dataset.whitener, dataset[:], centred(dataset.patches(range(10_000)))
    np.testing.assert_allclose(np.cov(codes.T), np.eye(codes.shape[1]), atol=1e-5)
    pca = PCA(0.99, whiten=True, svd_solver="full").fit(rows)
    np.testing.assert_allclose(whitener.variances, pca.explained_variance_, rtol=1e-8)
    ours = whitener.components.reshape(len(whitener.variances), -1)
    np.testing.assert_allclose(np.abs(ours @ pca.components_.T), np.eye(len(ours)), atol=1e-6)
    signs = np.sign((ours * pca.components_).sum(axis=1))
    np.testing.assert_allclose(codes * signs, pca.transform(rows), atol=1e-3)
    restored = whitener.unwhiten(codes).reshape(rows.shape)
    np.testing.assert_allclose(restored, pca.inverse_transform(pca.transform(rows)), atol=1e-2)


@settings(max_examples=20)
@given(st.floats(0.01, 0.9999), st.integers(1, 60))
def test_the_fewest_components_that_reach_the_energy_are_kept(patches, energy, cap):
    """The original keeps one fewer, and so none where the first is enough."""
    rows = centred(patches[:300])
    variances = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False) ** 2
    held = variances.cumsum() / variances.sum()
    whitener = fit_whitener(patches[:300], cap, energy)
    assert len(whitener.variances) == min(cap, 1 + (held < energy).sum())
    assert whitener.energy == pytest.approx(held[len(whitener.variances) - 1])


@pytest.mark.parametrize(("channels", "rank"), [([0, 1, 2], 47), ([0, 0, 0], 15), ([1], 15)])
def test_all_components_invert_exactly_and_none_is_noise(patches, channels, rank):
    chosen = patches[..., channels]
    whitener = fit_whitener(chosen, None, 1)
    codes = whitener.whiten(torch.tensor(chosen))
    np.testing.assert_allclose(np.cov(codes.T), np.eye(rank), atol=1e-3)
    np.testing.assert_allclose(whitener.unwhiten(codes), centred(chosen).reshape(chosen.shape), atol=2e-3)
    np.testing.assert_allclose(whitener.whiten(whitener.unwhiten(codes)), codes, atol=2e-3)
    np.testing.assert_allclose(whitener.unwhiten(0 * codes[:1])[0], whitener.mean, atol=1e-5)
    assert not whitener.unwhiten(0 * codes[:1], add_mean=False).any()
    assert whitener.whiten(chosen[:0]).shape == (0, rank)


def test_order_and_batching_change_nothing_and_use_only_is_honoured(patches):
    darkest = patches // 64  # the largest products that a block must add up exactly
    streamed = fit_whitener(iter(np.array_split(darkest[::-1], 7)))
    assert np.array_equal(streamed.components, fit_whitener(darkest).components)
    first = fit_whitener(patches[:1100])
    for source in (patches, np.array_split(patches, 7)):
        assert np.array_equal(fit_whitener(source, use_only=1100).components, first.components)
    np.testing.assert_allclose(fit_whitener(patches[:1100].astype(np.float32)).components, first.components, atol=1e-8)


def test_channels_are_normalised_up_to_the_largest_scale(patches):
    contrasts = np.array([1, 0.1, 0]).reshape(1, 1, 1, 3)
    image = 0.5 + 0.5 * contrasts * np.array([[1, -1], [-1, 1]]).reshape(1, 2, 2, 1)
    np.testing.assert_allclose(normalise_channels(image)[0, 0], [[1, 0.25, 0], [-1, -0.25, 0]])
    np.testing.assert_allclose(normalise_channels(image, max_scale=100)[0, 0, 0], [1, 1, 0])

    whitener = fit_whitener(patches, normalise_channels=True)
    pca = PCA(0.99, whiten=True, svd_solver="full")
    expected = pca.fit_transform(normalise_channels(patches).reshape(len(patches), -1))
    np.testing.assert_allclose(np.abs(whitener.whiten(patches)), np.abs(expected), atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: fit_whitener(p.reshape(len(p), -1)), r"shape \(N, height, width, 3\).* not \(2560, 48\)"),
        (lambda p: fit_whitener(p.transpose(0, 3, 1, 2)), r"not \(2560, 3, 4, 4\)"),
        (lambda p: fit_whitener([p, p[:, :2]]), r"shape \(N, 4, 4, 3\), not \(2560, 2, 4, 3\)"),
        (lambda p: fit_whitener(p[:1]), "at least 2 patches, not 1"),
        (lambda p: fit_whitener(p[:, :1, :1, :1] + 0 * p), "alike but for their brightness"),
        (lambda p: fit_whitener(p * np.nan), "NaN"),
        (lambda p: fit_whitener(p, energy=99), "at most 1, not 99"),
        (lambda p: fit_whitener(p, max_components=0), "max_components must be at least 1"),
        (lambda p: fit_whitener(p).whiten(p[0]), r"shape \(N, 4, 4, 3\), not \(4, 4, 3\)"),
        (lambda p: fit_whitener(p, 5).unwhiten(np.zeros((2, 6))), r"shape \(N, 5\), not \(2, 6\)"),
        (lambda p: normalise_channels(p * 1.0), "run from 0 to 1"),
    ],
)
def test_wrong_arguments_are_named(patches, call, message):
    with pytest.raises(DataError, match=message):
        call(patches)


@pytest.mark.parametrize("name", ["plain", "normalised"])
def test_a_version_1_whitener_gives_its_codes(name, tmp_path):
    """The fixtures were written once: never remake them."""
    recorded = np.load(FIXTURES / "v1_patches/recorded.npz")
    Whitener.load(FIXTURES / f"v1_patches/{name}.npz").save(tmp_path / "again.npz")
    for path in (FIXTURES / f"v1_patches/{name}.npz", tmp_path / "again.npz"):
        whitener = Whitener.load(path)
        np.testing.assert_allclose(whitener.whiten(recorded["patches"]), recorded[f"{name}_codes"], atol=1e-4)
        np.testing.assert_allclose(
            whitener.unwhiten(recorded[f"{name}_codes"]), recorded[f"{name}_restored"], atol=1e-3
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "needs a newer"),
        ({"variances": [1.0]}, "do not make a whitener"),
        ({"mean": None}, "plain arrays"),
    ],
)
def test_a_wrong_whitener_file_is_named(tmp_path, changes, message):
    np.savez(tmp_path / "w.npz", **dict(np.load(FIXTURES / "v1_patches/plain.npz")) | changes)
    with pytest.raises(DataError, match=rf"w\.npz: .*{message}"):
        Whitener.load(tmp_path / "w.npz")


def test_tiles_lie_in_rows_and_filters_are_scaled_about_zero(tmp_path, images):
    save_tiles(tmp_path / "tiles.png", images[:5], columns=3)
    sheet = np.array(Image.open(tmp_path / "tiles.png"))
    assert (
        sheet.shape == (70, 104, 3) and np.array_equal(sheet[36:68, 36:68], images[4]) and sheet[36:, 70:].min() == 255
    )
    save_tiles(tmp_path / "filter.png", np.array([-4, 0, 2, 4.0]).reshape(1, 2, 2, 1))
    assert np.array(Image.open(tmp_path / "filter.png"))[2:34:16, 2:34:16, 1].tolist() == [[0, 128], [191, 255]]


def test_the_number_of_blas_threads_changes_no_bit():
    patches = np.random.default_rng(0).integers(0, 256, (3000, 8, 8, 3), np.uint8)
    codes = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            codes.append(fit_whitener(patches).whiten(patches))
    assert np.array_equal(*codes)
