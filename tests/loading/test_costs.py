"""Groups, limits on targets and squares, buckets and the costliest steps, on streams of bare lengths."""

import json
from fractions import Fraction

import numpy as np
import pytest
from support import FIXTURES, ROOT, run

from polyfeed import rng
from polyfeed.errors import DataError
from polyfeed.loading import BaseStream, Blend, Mixture, Window, WindowedStream, open_loader
from polyfeed.masks import get_buckets


class Clips(BaseStream):
    """Log-normal lengths. A few targets are far too long for its clip."""

    def __init__(self, count, name="main", median=600, spread=0.6):
        normal = rng.normal(count, count)  # which no version of NumPy changes
        self.lengths = (median * np.exp(spread * normal)).clip(20, 3000).astype(np.int64)
        self.targets = 1 + self.lengths // 25 + np.arange(count) % 7 + 110 * (np.arange(count) % 500 == 99)
        super().__init__(name, self.lengths, target_lengths=self.targets)

    def load(self, row, key):
        return row, self.lengths.item(row), self.targets.item(row)

    def collate(self, examples):
        rows, lengths, targets = map(list, zip(*examples, strict=True))
        return {"rows": rows, "lengths": lengths, "targets": targets, "shape": (len(rows), max(lengths), max(targets))}

    def collate_to(self, examples, shape):
        return self.collate(examples) | {"shape": (len(examples), shape.length, shape.widths["target"])}


class Windows(WindowedStream):
    name = source = fingerprint = "main"
    rows_per_pass = Fraction(4000)

    def __init__(self):
        self.opened = set()

    def window(self, key, number, rows):
        self.opened.add(number)
        part = Clips(4000 + 37 * number)
        return Window(self.name, [part], [part.rows], self.source)

    def marks(self):
        return []


def epochs(loader, count):
    return [sample for _ in range(count) for sample in loader]


def waiting(costs, ranks):
    rounds = [costs[start : start + ranks] for start in range(0, len(costs) - ranks + 1, ranks)]
    return 1 - sum(map(sum, rounds)) / sum(ranks * max(each) for each in rounds)


def cost(batch, doubled_at=np.inf):
    rows, length, _ = batch.get("shape", (0, 0, 0))
    return rows * length * (1 + length / doubled_at)


@pytest.mark.parametrize("limits", [{"batch_size": 2}, {"max_tokens": 3000}])
def test_ranks_get_like_costs_in_every_pass_of_a_blend_with_a_side_stream(limits):
    blend = Blend([Clips(5001), Clips(2000, median=300)], [Fraction(1), Fraction(1)], "both")
    mixture = Mixture(blend, [(Clips(1000, "side"), 0.7)])
    plain, grouped = (epochs(open_loader(mixture, grouped=each, **limits), 3) for each in (False, True))
    for name in ("main", "side"):  # the batches are the same ones
        assert sorted(each[name].get("rows", []) for each in grouped) == sorted(
            each[name].get("rows", []) for each in plain
        )
    for weight, doubled_at in ((1, np.inf), (1, 3000), (0.1, 3000)):
        before, after = (
            [cost(each["main"], doubled_at) + weight * cost(each["side"], doubled_at) for each in samples]
            for samples in (plain, grouped)
        )
        assert waiting(before, 8) > 0.1 and max(waiting(after, ranks) for ranks in (2, 4, 6, 8, 16)) < 0.03
        assert max(waiting(after, ranks) for ranks in (24, 32, 48, 64)) < 0.1


def test_groups_come_in_an_order_that_follows_the_seed_and_the_pass_and_not_their_cost():
    def passes(seed):
        planner = open_loader(stream, batch_size=1, grouped=True, seed=seed).planner
        return [planner[number].schedules[0].lengths for number in (1, 2)]

    stream = Clips(192 * 40)
    orders = [*passes(1), *passes(2)]
    assert np.abs(np.corrcoef([np.arange(192 * 40), *orders]) - np.eye(5)).max() < 0.45
    for lengths in orders:
        assert 0.3 < (np.diff(lengths.reshape(-1, 8).mean(axis=1)) > 0).mean() < 0.7


@pytest.mark.parametrize("stream", [lambda: Clips(4001), Windows], ids=["whole", "windows"])
def test_a_grouped_run_resumes_exactly_on_other_ranks_and_plans_no_earlier_pass(stream, monkeypatch):
    monkeypatch.setattr("polyfeed.loading.loader.Background", lambda work: None)
    whole = epochs(open_loader(stream(), batch_size=4, grouped=True), 4)
    assert waiting(list(map(cost, whole)), 8) < 0.03 and waiting(list(map(cost, whole)), 48) < 0.15
    first = open_loader(stream(), batch_size=4, grouped=True, rank=3, world_size=8)
    first.skip(300)
    ranks = [open_loader(stream(), batch_size=4, grouped=True, rank=rank, world_size=3) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(json.loads(json.dumps(first.state_dict())))
    rest = [sample for each in zip(*(epochs(loader, 2) for loader in ranks), strict=True) for sample in each]
    assert first.epoch == 3 and rest[: len(whole) - 2400] == whole[2400:]
    assert not getattr(ranks[0].mixture.main, "opened", set()) & {1, 2}
    # Counting back from a position, as show does.
    assert ranks[0].planner[2][5][0][0].tolist() == first.planner[2][5][0][0].tolist()


def test_a_position_without_groups_ends_its_pass_as_it_began_and_is_grouped_from_there_on():
    plain, grouped, again = (open_loader(Clips(3001), batch_size=2, grouped=each) for each in (False, True, True))
    plain.skip(101)
    grouped.load_state_dict(state := plain.state_dict())
    assert state["version"] == 2 and "groups" not in state
    grouped.skip(8)
    plain.skip(8)
    again.load_state_dict(grouped.state_dict())
    assert (rest := list(again)) == list(plain)
    second = list(map(cost, again))
    assert waiting(second[-len(rest) % 8 :], 8) < 0.015 and waiting(list(map(cost, plain)), 8) > 0.4
    with pytest.raises(DataError, match=r"limits was .*'grouped': True"):
        plain.load_state_dict(grouped.state_dict())


def version_3_loader():
    limits = {"max_tokens": 8000, "max_target_tokens": 300, "quadratic_length": 3000}
    return open_loader(Mixture(Clips(3000), [(Clips(500, "side"), 0.5)], buckets=8), grouped=True, **limits)


def test_a_version_3_position_resumes_as_its_run_went_on():
    saved, loader = json.loads((FIXTURES / "v3_position.json").read_text()), version_3_loader()
    loader.load_state_dict(saved["state"])
    assert [sample["main"].get("rows") for sample in epochs(loader, 2)[:30]] == saved["rest"]


@pytest.mark.parametrize("buckets", [0, 12])
@pytest.mark.parametrize("training", [True, False])
def test_batches_keep_to_the_limits_on_targets_and_squares_and_a_row_that_cannot_is_named(caplog, training, buckets):
    stream, limits = Clips(2000), {"max_tokens": 5000, "quadratic_length": 2000, "max_target_tokens": 140}
    too_long = set(np.flatnonzero(stream.lengths * (2000 + stream.lengths) // 2000 > 5000).tolist())
    too_wordy = set(np.flatnonzero(stream.targets > 140).tolist()) - too_long
    batches = list(open_loader(Mixture(stream, training=training, buckets=buckets), **limits))
    expected = set(range(2000)) - (too_long | too_wordy if training else set())
    assert sorted(row for batch in batches for row in batch["rows"]) == sorted(expected)
    for batch in batches:
        rows, _, targets = batch["shape"]
        assert (cost(batch, 2000) < 5000 + rows and rows * targets <= 140) or (rows == 1 and not training)
    assert len(batches) < 0.55 * 2000 or buckets  # in so few rows, one long target widens its bucket
    assert f"row {min(too_long)}" in caplog.text and f"row {min(too_wordy)}" in caplog.text


def test_limits_that_could_have_no_effect_are_refused():
    class Bare(Clips):
        def label_lengths(self, rows):
            return {}

    with pytest.raises(DataError, match="--max-target-tokens is refused: the rows of main have no targets"):
        open_loader(Bare(9), batch_size=2, max_target_tokens=9)
    with pytest.raises(DataError, match=r"--quadratic-length .* needs that flag"):
        open_loader(Clips(9), batch_size=2, quadratic_length=9)


@pytest.mark.parametrize("limits", [{"batch_size": 32}, {"max_tokens": 20000, "size_multiple": 8}])
def test_buckets_give_few_shapes_that_hold_every_row_with_little_padding(limits):
    loader = open_loader(Mixture(Clips(20001), [(Clips(5000, "side", 200), 0.25)], buckets=32), **limits)
    first, logged, second = list(loader), loader.report()["padding"], list(loader)
    assert sorted(row for sample in first for row in sample["main"].get("rows", ())) == list(range(20001))
    for name in ("main", "side"):
        batches, later = ([sample[name] for sample in each if sample[name]] for each in (first, second))
        shapes = {batch["shape"] for batch in batches}
        assert len(shapes) <= 32 and len({batch["shape"] for batch in later} - shapes) <= 1
        assert all(
            max(each["lengths"]) <= each["shape"][1] and max(each["targets"]) <= each["shape"][2] for each in later
        )
        assert sum(sum(batch["lengths"]) for batch in batches) / sum(map(cost, batches)) > 0.92
    both = [batch for sample in first for batch in sample.values() if batch]
    assert logged == pytest.approx(100 - 100 * sum(sum(batch["lengths"]) for batch in both) / sum(map(cost, both)))


def test_without_a_long_tail_the_lengths_are_those_of_get_buckets():
    stream = Clips(3000, spread=0.1)
    lengths = {batch["shape"][1] for batch in open_loader(Mixture(stream, buckets=6), batch_size=8)}
    assert sorted(lengths) == get_buckets(stream.lengths, 6).tolist()


def test_the_costliest_steps_hold_the_worst_batch_of_each_stream_by_every_measure():
    loader = open_loader(Mixture(Clips(2000), [(Clips(900, "side"), 1)]), max_tokens=9000)
    tried, state = [sample for sample, _ in loader.costliest()], loader.state_dict()
    assert len(tried) <= 4 and state["position"] == [1, 0] and not loader.report()
    epoch = list(loader)
    for measure in (lambda b, t, u: b * t, lambda b, t, u: b * t * t, lambda b, t, u: b * u):
        worst = sum(max(measure(*sample[name]["shape"]) for sample in epoch) for name in ("main", "side"))
        assert max(sum(measure(*batch["shape"]) for batch in sample.values()) for sample in tried) == worst


@pytest.mark.slow
def test_the_benchmark_meets_its_targets_on_a_fifth_of_its_rows():
    output = run("python", ROOT / "benchmarks/ranks.py", "--rows", 40000, "--passes", 1)
    assert output.count(": met") == 20 and "MISSED" not in output
