import multiprocessing
import time

import pytest
from support import write_rows

from polyfeed._faults import SkipBudget
from polyfeed.errors import DataError, RowError
from polyfeed.manifest import open_manifest
from polyfeed.manifest._index import RowIndex


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYFEED_CACHE", str(tmp_path / "cache"))
    return write_rows(tmp_path / "m.tsv", [(f"u{number}", "x" * (number + 1)) for number in range(5)])


def index(path, seen=None, bad=(), budget=0, settings=()):
    def measure(row):
        if seen is not None:
            seen.append(row.id)
        if row.id in bad:
            raise DataError("it is broken")
        return [len(row.text)]

    return RowIndex(open_manifest(path, fields=("id", "text")), ["length"], measure, settings, SkipBudget(budget))


def test_rows_are_measured_once_until_the_file_or_a_setting_changes(path):
    seen = []
    assert index(path, seen)["length"].tolist() == index(path, seen)["length"].tolist() == [1, 2, 3, 4, 5]
    assert len(seen) == 5
    index(path, seen, settings=["other"])
    assert len(seen) == 10
    assert index(write_rows(path, [("u", "xyz")]))["length"].tolist() == [3]


@pytest.mark.parametrize("keep", [0, 10, -8])
def test_a_damaged_cache_is_rebuilt(path, keep):
    index(path)
    for file in (path.parent / "cache").glob("*.index"):
        file.write_bytes(file.read_bytes()[:keep])
    assert index(path)["length"].tolist() == [1, 2, 3, 4, 5]


def test_it_works_with_nowhere_to_cache(path, monkeypatch, caplog):
    monkeypatch.setenv("POLYFEED_CACHE", str(path / "not a folder"))
    assert index(path)["length"].tolist() == [1, 2, 3, 4, 5]
    assert "set POLYFEED_CACHE" in caplog.text


def test_all_faults_are_listed_and_a_mended_one_is_forgotten(path):
    with pytest.raises(RowError, match=r"(?s)m.tsv, line 2: it is broken.*m.tsv, line 4: it is broken.*--max-bad-rows"):
        index(path, bad=["u1", "u3"])
    assert index(path, bad=["u3"], budget=1).rows.tolist() == [0, 1, 2, 4]
    assert len(index(path).rows) == 5


def test_a_manifest_that_is_all_wrong_fails_early(path):
    write_rows(path, [(number, "x") for number in range(1000)])
    with pytest.raises(RowError, match="perhaps more"):
        index(path, seen := [], bad=set(map(str, range(1000))))
    assert len(seen) == 20


def test_a_repeated_id_names_both_lines(path):
    write_rows(path, [("a", "x"), ("b", "x"), ("a", "y")])
    with pytest.raises(RowError, match="line 3: the id 'a' is also on line 1"):
        index(path)
    assert index(path, budget=1).rows.tolist() == [0, 1]


def test_of_ranks_that_start_together_one_measures(path):
    class Log:
        def append(self, name):
            time.sleep(0.05)
            with open(path.parent / "log", "a") as file:
                print(name, file=file)

    ranks = [multiprocessing.get_context("fork").Process(target=index, args=(path, Log())) for _ in range(4)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * 4
    assert (path.parent / "log").read_text().split() == ["u0", "u1", "u2", "u3", "u4"]
