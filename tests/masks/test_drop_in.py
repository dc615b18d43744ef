import inspect
import json
import runpy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mask_statistics import CASES, assert_matches, padding_of, recorded, runs_of

from polyfeed import masks
from polyfeed.masks import compute_block_mask_1d as b1
from polyfeed.masks import compute_block_mask_2d as b2
from polyfeed.masks import compute_mask_indices as cmi
from polyfeed.masks import get_bucketed_sizes, get_buckets

SEEDING = [{}, {"seed": 3}, "indexed"]


@pytest.fixture(scope="module")
def original(shared):
    return runpy.run_path(str(next((shared / "reference").glob("003_*"))))


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)
    torch.manual_seed(0)


def seeding(kind, batch):
    return {"seed": 3, "epoch": 1, "indices": torch.arange(batch) * 7} if kind == "indexed" else kind


def test_signatures_and_return_types_are_the_originals(original):
    calls = {
        cmi: ((2, 50), None, 0.5, 5),
        b1: ((2, 50), 0.5, 5),
        b2: ((2, 49), 0.5, 3),
        get_bucketed_sizes: (np.array([3, 9], np.int32), np.array([4, 9])),
    }
    for ours in (*calls, get_buckets):
        theirs = original[ours.__name__]
        parameters = [[(p.name, p.default) for p in inspect.signature(f).parameters.values()] for f in (ours, theirs)]
        assert parameters[0] == parameters[1]
        if ours in calls:
            left, right = ours(*calls[ours]), theirs(*calls[ours])
            assert (type(left), left.dtype, left.shape) == (type(right), right.dtype, right.shape)


def test_seeded_calls_match_the_recorded_masks_bit_for_bit(shared):
    cases = json.loads((shared / "golden/masks/exact.json").read_text())["cases"]
    assert len(cases) >= 60
    for case in cases:
        kwargs = case["kwargs"] | {"indices": torch.tensor(case["kwargs"]["indices"])}
        mask = cmi(padding_mask=padding_of(case["lengths"], kwargs["shape"][1]), **kwargs)
        assert [runs_of(row) for row in mask] == case["runs"], case["id"]


@settings(max_examples=200)
@given(
    lengths=st.lists(st.integers(40, 300), min_size=1, max_size=4),
    options=st.fixed_dictionaries(
        {
            "mask_prob": st.floats(0.05, 0.8),
            "mask_length": st.integers(3, 10),
            "mask_type": st.sampled_from(["static", "normal", "poisson"]),
            "mask_other": st.sampled_from([0.0, 2.0]),
            "require_same_masks": st.booleans(),
            "mask_dropout": st.sampled_from([0, 0.1, 0.5]),
            "idc_select_ver": st.sampled_from([1, 2]),
            "seed": st.integers(-5, 2**40),
        }
    ),
    add=st.booleans(),
)
def test_seeded_calls_match_the_original_run_beside_them(original, lengths, options, add):
    padding = None if add else padding_of(lengths, max(lengths))
    options |= {"epoch": 2, "indices": torch.tensor(lengths), "min_masks": 3, "add_masks": add}
    shape = len(lengths), max(lengths)
    assert np.array_equal(cmi(shape, padding, **options), original["compute_mask_indices"](shape, padding, **options))


@pytest.mark.parametrize("name", CASES)
def test_unseeded_calls_match_the_recorded_statistics(shared, name):
    case = recorded(shared, name)
    kwargs = dict(case["kwargs"])
    if case["function"] == "compute_mask_indices":
        kwargs["padding_mask"] = padding_of(case["lengths"], kwargs["shape"][1])
    assert_matches(case, lambda _: getattr(masks, case["function"])(**kwargs))


def test_each_function_obeys_its_own_generator_alone():
    def draws(numpy_seed, torch_seed):
        np.random.seed(numpy_seed), torch.manual_seed(torch_seed)
        results = cmi((4, 200), None, 0.5, 5), b1((4, 200), 0.5, 5), b2((4, 196), 0.5, 5, flexible_mask=True)
        return [np.asarray(result).tobytes() for result in results]

    first = draws(1, 1)
    assert [a == b for a, b in zip(first, draws(2, 1), strict=True)] == [False, True, True]
    assert [a == b for a, b in zip(first, draws(1, 2), strict=True)] == [True, False, False]
    assert not np.array_equal(cmi((4, 200), None, 0.5, 5), cmi((4, 200), None, 0.5, 5))


@pytest.mark.parametrize("given", [{}, {"epoch": 1}, {"epoch": 1, "indices": torch.arange(4), "num_mask_ver": 1}])
def test_a_seed_decides_the_mask_and_leaves_the_global_generator_alone(given):
    def draw(seed):
        return cmi((4, 205), None, 0.5, 5, seed=seed, **given)

    assert np.array_equal(draw(1), draw(1)) and not np.array_equal(draw(1), draw(2))
    assert np.random.random() == np.random.RandomState(0).random()


@settings(max_examples=500)
@given(
    content=st.integers(0, 30).flatmap(
        lambda width: st.lists(st.lists(st.booleans(), min_size=width, max_size=width), min_size=1, max_size=4)
    ),
    options=st.fixed_dictionaries(
        {
            "mask_prob": st.floats(0, 1),
            "mask_length": st.integers(1, 12),
            "mask_type": st.sampled_from(["static", "uniform", "normal", "poisson"]),
            "mask_other": st.sampled_from([0, 1.5]),
            "min_masks": st.sampled_from([0, 1, 2, 99]),
            "no_overlap": st.booleans(),
            "min_space": st.integers(0, 3),
            "require_same_masks": st.booleans(),
            "mask_dropout": st.sampled_from([0, 0.3, 1]),
            "add_masks": st.booleans(),
            "idc_select_ver": st.sampled_from([1, 2]),
            "num_mask_ver": st.sampled_from([1, 2]),
        }
    ),
    kind=st.sampled_from(SEEDING),
)
def test_every_span_option_gives_a_valid_repeatable_mask_around_any_padding(content, options, kind):
    content = np.array(content, bool)
    results = []
    for _ in range(2):
        np.random.seed(5)
        results.append(cmi(content.shape, torch.from_numpy(~content), **options, **seeding(kind, len(content))))
    mask, counts, lengths = results[0], results[0].sum(axis=1), content.sum(axis=1)
    assert mask.shape == content.shape and mask.dtype == bool and np.array_equal(*results)
    assert not (mask & ~content).any() and (counts < np.maximum(lengths, 1)).all()
    if options["require_same_masks"]:
        assert len(set(counts) - {0}) <= 1
    if options["min_masks"] and not options["mask_dropout"] and options["mask_type"] in ("static", "normal"):
        assert counts[lengths > 2].all()


@settings(max_examples=400)
@given(
    batch=st.integers(0, 3),
    grid=st.tuples(st.integers(1, 12), st.integers(1, 9)),
    percent=st.integers(0, 100),
    options=st.fixed_dictionaries(
        {
            "mask_length": st.integers(2, 14),
            "mask_prob_adjust": st.sampled_from([0, 0.07, -0.3, 1]),
            "inverse_mask": st.booleans(),
            "require_same_masks": st.booleans(),
            "expand_adjcent": st.booleans(),
            "mask_dropout": st.sampled_from([0, 0.2, 1]),
            "non_overlapping": st.booleans(),
        }
    ),
    kind=st.sampled_from(["1d", "2d", "flexible"]),
)
def test_every_block_option_gives_the_shape_and_the_asked_count(batch, grid, percent, options, kind):
    cells = grid[0] * grid[1]
    extra = {} if kind == "1d" else {"img_shape": grid, "flexible_mask": kind == "flexible"}
    results = []
    for _ in range(2):
        torch.manual_seed(5)
        results.append((b1 if kind == "1d" else b2)((batch, cells), percent / 100, **options, **extra))
    assert results[0].shape == (batch, cells) and torch.equal(*results) and set(results[0].flatten().tolist()) <= {0, 1}
    if options["require_same_masks"]:
        wanted = cells - cells * (100 - percent) // 100 if options["inverse_mask"] else cells * percent // 100
        assert results[0].sum(dim=1).tolist() == [wanted] * batch


@pytest.mark.parametrize("kind", SEEDING, ids=str)
class TestTheOriginalsSpanFaults:
    def test_uniform_lengths_cover_their_range_evenly(self, kind):
        options = {"min_masks": 1, "require_same_masks": False, "no_overlap": True}
        counts = cmi((3000, 99), None, 0, 5, "uniform", 3, **options, **seeding(kind, 3000)).sum(axis=1)
        np.testing.assert_allclose(np.bincount(counts) / 3000, [0] * 3 + [1 / 8] * 8, atol=0.025)

    def test_spans_without_overlap_are_whole_apart_and_anywhere(self, kind):
        options = {"no_overlap": True, "min_space": 3, "require_same_masks": False}
        mask = cmi((500, 100), None, 0.6, 10, **options, **seeding(kind, 500))
        for row in mask:
            edges = np.diff(np.ravel(runs_of(row)))
            assert edges[::2].tolist() == [10] * 6 and edges[1::2].min() >= 3
        assert mask.any(axis=0).all() and abs(mask[:, :50].mean() - mask[:, 50:].mean()) < 0.02

    def test_a_row_that_draws_no_span_is_unmasked_and_the_others_are_not(self, kind):
        assert set(cmi((64, 768), None, 0.05, 64, **seeding(kind, 64)).sum(axis=1)) == {0, 64}
        assert not cmi((8, 100), None, 0, 10, **seeding(kind, 8)).any()

    def test_poisson_lengths_that_are_all_zero_still_mask(self, kind):
        counts = cmi((300, 4), None, 0.5, 1, "poisson", require_same_masks=False, **seeding(kind, 300)).sum(axis=1)
        assert set(counts) <= {0, 1, 2, 3} and (counts > 0).mean() > 0.95

    def test_too_many_spans_leave_a_frame_visible(self, kind):
        for version in (1, 2):
            for least in (2, 50):
                mask = cmi((50, 5), None, 0.65, 10, min_masks=least, idc_select_ver=version, **seeding(kind, 50))
                assert set(mask.sum(axis=1)) <= {1, 2, 3, 4}

    @pytest.mark.parametrize("add", [False, True])
    def test_empty_and_one_frame_rows_do_not_affect_the_others(self, kind, add):
        counts = cmi((4, 200), padding_of([200, 0, 1, 200], 200), 0.65, 10, add_masks=add, **seeding(kind, 4)).sum(
            axis=1
        )
        assert counts[0] == counts[3] > 50 and counts[1] == counts[2] == 0
        assert cmi((0, 200), None, 0.65, 10, **seeding(kind, 0)).shape == (0, 200)

    def test_left_padding_shifts_the_mask(self, kind):
        right = padding_of([200, 60], 200)
        results = []
        for padding in (right, right.flip(1)):
            np.random.seed(1)
            results.append(cmi((2, 200), padding, 0.65, 10, add_masks=True, **seeding(kind, 2)))
        assert results[0].sum(axis=1).tolist() == [59, 59] and np.array_equal(results[0][1, :60], results[1][1, 140:])


def test_the_originals_block_faults():
    assert b2((1, 196), 0.5, 3, non_overlapping=True).sum() == 98
    tiled = b2((9, 512), 0.5, 4, non_overlapping=True, img_shape=(64, 8)).view(9, 16, 4, 2, 4).sum(dim=(2, 4))
    assert set(tiled.flatten().tolist()) == {0, 16} and tiled.sum() == 9 * 256
    assert b1((1, 20), 0.2, 5, expand_adjcent=True).sum() == 4
    assert b1((1, 20), 0.1, 5, non_overlapping=True).sum() == 2
    assert b1((1, 10), 0.9, 1, inverse_mask=True).sum() == 9


@given(sizes=st.lists(st.integers(0, 1000), min_size=1, max_size=50), count=st.integers(1, 8))
def test_buckets_are_lower_quantiles_and_sizes_rise_to_theirs(sizes, count):
    buckets = get_buckets(sizes, count)
    assert buckets[-1] == max(sizes) and len(buckets) <= count and set(buckets) <= set(sizes)
    assert get_bucketed_sizes(sizes, buckets).tolist() == [min(end for end in buckets if end >= size) for size in sizes]
    assert get_buckets(range(101), 4).tolist() == [25, 50, 75, 100]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cmi((2, 50), None, 1.5, 5), "mask_prob .* not 1.5"),
        (lambda: cmi((2, 50), None, float("nan"), 5), "not nan"),
        (lambda: cmi((2, 50), None, 0.5, 0), "mask_length .* not 0"),
        (lambda: cmi((2, 50, 1), None, 0.5, 5), r"not \(2, 50, 1\)"),
        (lambda: cmi((2, 50), torch.zeros(2, 49), 0.5, 5), r"not \(2, 49\)"),
        (lambda: cmi((2, 50), None, 0.5, 5, "gamma"), "not 'gamma'"),
        (lambda: cmi((2, 50), None, 0.5, 5, "uniform", 11), "start at 11"),
        (lambda: cmi((2, 50), None, 0.5, 5, "normal", -1), "not -1"),
        (lambda: cmi((2, 50), None, 0.5, 5, mask_dropout=-0.1), "not -0.1"),
        (lambda: cmi((2, 50), None, 0.5, 5, idc_select_ver=3), "not 3"),
        (lambda: cmi((2, 50), None, 0.5, 5, seed=1, epoch=1, indices=torch.arange(3)), r"not \(3,\)"),
        (lambda: cmi((2, 50), None, 0.5, 5, seed="one"), "not 'one'"),
        (lambda: b1((2, 50), -0.5, 5), "mask_prob .* not -0.5"),
        (lambda: b2((2, 49), 0.5, 1), "mask_length .* not 1"),
        (lambda: b2((1, 200), 0.5, 3), "200 cells"),
        (lambda: b2((1, 512), 0.5, 3, img_shape=(64, 4)), r"\(64, 4\)"),
        (lambda: get_buckets([1, 2], 0), "not 0"),
        (lambda: get_buckets([], 2), r"not \[\]"),
        (lambda: get_bucketed_sizes([1, 2], [5, 3]), r"not \[5, 3\]"),
        (lambda: get_bucketed_sizes([1, 9], [3, 5]), "size 9"),
        (lambda: get_bucketed_sizes([-1], [3]), "not -1"),
    ],
)
def test_bad_arguments_are_quoted(call, message):
    with pytest.raises(ValueError, match=message):
        call()
