"""Stacks, folders, folds and bad files."""

import shutil

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from sklearn.model_selection import KFold
from support import assert_same
from torch.utils.data import DataLoader

from polyfeed.errors import DataError, RowError
from polyfeed.segmentation import SegmentationDataset, preprocess

SMALL = {"input_size": 28, "output_size": 20}


def read(data, split="train", **settings):
    return list(SegmentationDataset(data, split, **SMALL | {"num_folds": 1} | settings))


def assert_holds(examples, images, masks):
    for example, image, mask in zip(examples, images, masks, strict=True):
        torch.testing.assert_close((example["image"], example["label"]), preprocess(image, mask, **SMALL))
        assert example["size"].tolist() == list(image.shape[:2]) and example["weight"].all()


@pytest.fixture
def folders(tmp_path, slices):
    for name, arrays in zip(("images", "labels"), slices, strict=True):
        (tmp_path / "folders" / name).mkdir(parents=True)
        for number, array in enumerate(arrays, 7):  # so that 10 must come after 9
            Image.fromarray(array).save(tmp_path / "folders" / name / f"{number}.png")
    return tmp_path / "folders"


@pytest.mark.parametrize("depth", [1, 257], ids=["8 bits", "16 bits"])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib"}, {"byteorder": ">"}, {"bigtiff": True}, {"imagej": True}], ids=str
)
def test_tiff_stacks(stacks, slices, depth, options):
    tifffile.imwrite(stacks / "train-volume.tif", slices[0] * np.min_scalar_type(depth).type(depth), **options)
    examples = read(stacks)
    assert_holds(examples, *slices)
    assert [example["id"] for example in examples][::6] == ["train-volume-0001", "train-volume-0007"]


def test_folders_pair_by_name_whatever_the_formats(folders, slices, caplog):
    images, masks = slices
    for number in (7, 8, 9):
        (folders / f"labels/{number}.png").unlink()
    Image.fromarray(masks[0] > 0).save(folders / "labels/7.TIF")
    Image.fromarray(masks[1]).convert("RGBA").save(folders / "labels/8.png")
    white_first = Image.fromarray(1 - masks[2] // 255)
    white_first.putpalette([255] * 3 + [0] * 3)
    white_first.save(folders / "labels/9.gif")
    in_colours = Image.fromarray(masks[3] // 255)
    in_colours.putpalette([0, 0, 0, 128, 0, 0])
    in_colours.save(folders / "labels/10.png")
    Image.fromarray(images[4] * np.uint16(257)).save(folders / "images/11.png")
    (folders / "images/._7.png").write_bytes(b"a resource fork")
    (folders / "images/Thumbs.db").write_bytes(b"")
    assert_holds(read(folders), images, masks)
    assert "1 files are no images and are left out" in caplog.text

    for path in list((folders / "labels").iterdir()):
        path.rename(path.with_stem(f"{path.stem}_mask"))
    assert_holds(read(folders, label_suffix="_mask"), images, masks)
    with pytest.raises(DataError, match=r"7\.png: has no mask in .*labels, nor have 6 more.*--label-suffix"):
        read(folders)


def test_colour_needs_three_channels(folders, slices, caplog):
    colour = np.dstack(slices[0][:3])
    (folders / "images/7.png").unlink()
    tifffile.imwrite(folders / "images/7.tif", colour * np.uint16(257))
    examples = read(folders, image_channels=3)
    assert_holds(examples, [colour, *(np.dstack([grey] * 3) for grey in slices[0][1:])], slices[1])
    assert "16-bit images with colour or alpha are read at 8 bits" in caplog.text
    with pytest.raises(RowError, match=r"7\.tif: the image is in colour; pass --image-channels 3"):
        read(folders)


def test_folds_are_scikit_learns_unless_valid_has_its_own_images(stacks, slices):
    def rows(split, **settings):
        return [int(example["id"][-4:]) - 1 for example in read(stacks, split, num_folds=3, **settings)]

    for fold, expected in enumerate(KFold(3).split(slices[0])):
        assert_same([rows(split, fold=fold) for split in ("train", "valid")], [part.tolist() for part in expected])
    shuffled = [row for fold in range(3) for row in rows("valid", fold=fold, fold_seed=0)]
    assert shuffled != sorted(shuffled) == list(range(7))
    assert sorted(rows("train", fold_seed=0) + rows("valid", fold_seed=0)) == list(range(7))
    assert rows("test") == [0, 1]
    for kind, pages in zip(("volume", "labels"), slices, strict=True):
        tifffile.imwrite(stacks / f"valid-{kind}.tif", pages[5:])
    assert len(rows("train")) == 7
    assert_holds(read(stacks, "valid", augment=True), slices[0][5:], slices[1][5:])


def test_the_dataset_follows_seed_and_epoch_in_persistent_workers(stacks):
    def passes(workers=0, **settings):
        dataset = SegmentationDataset(stacks, augment=True, **SMALL, **settings)
        loader = DataLoader(dataset, 5, num_workers=workers, persistent_workers=workers > 0)
        return [dataset.set_epoch(epoch) or next(iter(loader))["image"] for epoch in (0, 1, 0)]

    first, second, again = passes(workers=2, memory_mb=0)
    assert_same(passes(), [first, second, again])
    assert torch.equal(first, again) and not torch.equal(first, second) and not torch.equal(first, passes(seed=1)[0])


def test_synthetic_data_has_the_real_shapes(stacks):
    noise, real = read(None, synthetic_data=True, num_classes=3), read(stacks, num_classes=3, label_values="0,9,255")
    assert len(noise) == 30 and all(
        noise[0][name].shape == real[0][name].shape for name in ("image", "label", "weight")
    )
    assert noise[0]["image"].std() > 0.3 and (noise[0]["label"].mean(dim=(1, 2)) > 0.2).all()
    assert_same(noise, read(None, synthetic_data=True, num_classes=3))


def test_bad_images_are_named_or_skipped_and_a_mended_one_is_seen(folders, slices, caplog):
    good = (folders / "images/8.png").read_bytes()
    (folders / "images/8.png").write_bytes(good[:300])
    (folders / "images/9.png").write_text("<html>")
    Image.fromarray(slices[1][0][:9]).save(folders / "labels/10.png")
    causes = r"(?s)8\.png: damaged or cut off.*9\.png: damaged, or not an image.*labels/10\.png: the mask's height"
    with pytest.raises(RowError, match=causes):
        read(folders)
    assert [example["id"] for example in read(folders, max_bad_rows=3)] == ["7", "11", "12", "13"]
    assert "skipped bad row 3 of at most 3" in caplog.text
    (folders / "images/8.png").write_bytes(good)
    assert len(read(folders, max_bad_rows=2)) == 5


@pytest.mark.parametrize("page_by_page", [False, True])
def test_a_stack_that_is_cut_off_never_passes_for_a_shorter_one(stacks, slices, page_by_page):
    path = stacks / "test-volume.tif"
    with tifffile.TiffWriter(path) as writer:
        for pages in slices[0] if page_by_page else [slices[0]]:
            writer.write(pages)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 50, 131):
        path.write_bytes(whole[:length])
        with pytest.raises(DataError, match=r"test-volume\.tif(, page \d)?: damaged"):
            read(stacks, "test")


@pytest.mark.parametrize(
    ("name", "pages", "options", "message"),
    [
        ("labels", np.zeros((6, 24, 30), np.uint8), {}, r"volume\.tif: 7 images, but 6 in .*labels\.tif"),
        ("labels", np.arange(7, dtype=np.uint8).repeat(720).reshape(7, 24, 30), {}, r"labels\.tif, page 3: .*\[2\]"),
        ("volume", np.zeros((7, 24, 30), np.float32), {}, "page 1: holds floating-point pixels"),
        ("volume", np.full((7, 24, 30), -5, np.int16), {}, "page 1: holds values from -5"),
        (
            "volume",
            np.zeros((7, 24, 30), np.uint8),
            {"imagej": True, "truncate": True},
            "declares 7 images and lists 1",
        ),
    ],
)
def test_wrong_stacks_are_named(stacks, name, pages, options, message):
    tifffile.imwrite(stacks / f"train-{name}.tif", pages, **options)
    with pytest.raises(DataError, match=message):
        read(stacks)


def test_wrong_layouts_are_named(folders):
    with pytest.raises(DataError, match=r"has no test images, which would be test-volume\.tif or test/images"):
        read(folders, "test")
    shutil.copy(folders / "labels/7.png", folders / "labels/extra.png")
    with pytest.raises(DataError, match=r"extra\.png: has no image"):
        read(folders)
    shutil.copy(folders / "images/7.png", folders / "images/7.bmp")
    with pytest.raises(DataError, match=r"7\.bmp and .*7\.png have the same name"):
        read(folders)
    (folders / "images/7.bmp").unlink()
    shutil.rmtree(folders / "labels")
    with pytest.raises(DataError, match="the train split needs masks"):
        read(folders)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_folds": 8}, "7 images are too few for --num-folds 8"),
        ({"num_folds": 3, "fold": 3}, "--fold must be from 0 to 2, not 3"),
        ({"split": "valid"}, "holds no image out"),
        ({"label_values": "0,1,2"}, "--label-values must be 2 different numbers"),
        ({"ignore_value": 1}, "--ignore-value must be no class's value"),
        ({"white_level": 100}, "above --white-level 100"),
        ({"max_crop": 0.5}, "--max-crop"),
    ],
)
def test_wrong_settings_are_named(stacks, settings, message):
    with pytest.raises(DataError, match=message):
        read(stacks, **settings)
