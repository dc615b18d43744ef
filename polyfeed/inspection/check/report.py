"""A check's report, as text or as JSON. Neither keeps all findings in memory, since there may be millions."""

import json
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from tqdm import tqdm

from polyfeed.errors import line_name
from polyfeed.inspection.check.scan import Finding
from polyfeed.inspection.examine import FAULT, WARNINGS

_EXAMPLES = 5  # of each warning in each manifest
_NOTABLE_WAITING = 0.05
# Any other stream holds what it is named.
_HOLDS = {"pair": "pairs", "masked audio": "audio", "waveform": "audio", "reverb": "impulse responses"}
_TARGETS = {"s2t": "transcripts", "p2t": "text", "s2c": "audio codes"}
_MASKED = {
    "specaugment": "of cells by SpecAugment",
    "spans": "of frames by the model's spans",
    "phones": "of phones",
    "cells": "of the cells that hold audio",
}


class JsonReport:
    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile("w+", encoding="ascii")  # noqa: SIM115
        self._separator = ""

    def add(self, finding: Finding, manifest: int) -> None:
        self._spool.write(f"{self._separator}\n    {json.dumps(finding._asdict())}")
        self._separator = ","

    def finish(self, summary: dict[str, Any]) -> None:
        sys.stdout.write(json.dumps(summary, indent=2).removesuffix("\n}") + ',\n  "findings": [')
        with self._spool:
            self._spool.seek(0)
            shutil.copyfileobj(self._spool, sys.stdout)
        sys.stdout.write("\n  ]\n}\n")


class TextReport:
    """Faults are printed as they are found, and all the rest at the end."""

    def __init__(self) -> None:
        self._faults = 0
        self._examples: defaultdict[tuple[int, str], list[Finding]] = defaultdict(list)

    def add(self, finding: Finding, manifest: int) -> None:
        if finding.kind == FAULT:
            self._faults += 1
            place = f"{finding.path}, {line_name(finding.path, finding.line or 0)}: " if finding.path else ""
            tqdm.write(_printable(place + finding.cause))
        elif len(examples := self._examples[manifest, finding.kind]) < _EXAMPLES:
            examples.append(finding)

    def finish(self, summary: dict[str, Any]) -> None:
        blocks = [list(self._manifest(number, each)) for number, each in enumerate(summary["manifests"])]
        if summary["corpora"]:
            blocks.append(list(_corpora(summary["corpora"])))
        if summary["epoch"]:
            blocks.append(list(_epoch(summary["epoch"])))
        number, count = summary["shard"]
        scope = f" in shard {number}/{count}" * (count > 1)
        faults = f"{_counted(self._faults, 'fault')}{scope}, listed above."
        blocks.append([faults if self._faults else f"Every row{scope} is usable."])
        if any("misfits" in each for each in summary["manifests"]):
            blocks[-1].append("A wrong transcript is no fault, so look at the misfits above.")
        print("\n" * bool(self._faults) + "\n\n".join("\n".join(map(_printable, block)) for block in blocks))

    def _manifest(self, number: int, manifest: dict[str, Any]) -> Iterator[str]:
        purpose = " for validation" * (manifest["split"] == "valid")
        rows = f"{_counted(manifest['rows'], 'row')} of {_HOLDS.get(manifest['stream'], manifest['stream'])}{purpose}"
        yield f"{manifest['path']}: {rows}, {manifest['bad_rows']:,} bad"
        yield _item("read as", manifest["read_as"])
        if first := manifest["first_row"]:
            filled = {name: value for name, value in first.items() if value not in (None, "")}
            yield _item("first row", ", ".join(f"{name} {value!r:.200}" for name, value in filled.items()))
        if audio := manifest["audio"]:
            hours = audio["hours"]
            yield _item(
                "audio", f"{hours:,.2f} hours" if hours >= 1 else f"{hours:.4f} hours ({60 * hours:.1f} minutes)"
            )
            yield _item("seconds", _spread(audio["seconds"]))
            yield _item("sample rates", _by_rows(audio["sample_rates"], " Hz"))
            yield _item("channels", _by_rows(audio["channels"]))
            yield _item("levels", f"{audio['clipped_share']:.2%} clipped, {audio['silent_share']:.1%} silent")
        if text := manifest["text"]:
            yield _item(text["length_unit"], _spread(text["length"]))
            for unit in ("phones", "tokens"):
                if text[unit] is not None:
                    yield _item(unit, f"{text[unit]:,} with --lang {text['lang']}, {text[f'unknown_{unit}']:,} unknown")
            for label, symbols in (("unknown", text["unknown_symbols"]), ("tags", text["tags"])):
                if symbols:
                    yield _item(label, "  ".join(f"{symbol} ({count:,})" for symbol, count in symbols.items()))
        for doubt in manifest["doubts"]:
            yield _item("warning", doubt)
        for kind, count in manifest["warnings"].items():
            if not count:
                continue
            yield _item("warning", f"{WARNINGS[kind]}: {_counted(count, 'row')}")
            if kind != "no_codes" or count < manifest["rows"] - manifest["bad_rows"]:
                for finding in self._examples[number, kind]:
                    place = _place(str(finding.path), finding.line or 0, manifest["path"])
                    yield _item("", f"  {place}, id {finding.id}: {finding.cause}")
                if count > _EXAMPLES:
                    yield _item("", f"  and {count - _EXAMPLES:,} more, which --json lists")
        if misfits := manifest.get("misfits"):
            yield from _misfits(misfits, manifest["path"])


def _misfits(misfits: dict[str, Any], corpus: str) -> Iterator[str]:
    listed = f"the {len(misfits['worst']):,} of {_counted(misfits['rows'], 'row')} that fit their audio worst"
    yield _item("misfits", f"{listed}; the median misfit is {misfits['median']}")
    for row in misfits["worst"]:
        figure = "too much text for the clip" if row["misfit"] is None else f"misfit {row['misfit']}"
        yield _item("", f"  {_place(row['path'], row['line'], corpus)}, id {row['id']}: {figure}")
        yield _item("", f"    written: {row['text']}")
        yield _item("", f"    heard:   {row['heard']}")


def _place(path: str, line: int, corpus: str) -> str:
    return line_name(path, line) + f" of {path}" * (path != corpus)


def _corpora(corpora: list[dict[str, Any]]) -> Iterator[str]:
    yield "In each epoch" + ", by estimates from a sample" * corpora[0]["estimated"]
    for stream, members in groupby(corpora, itemgetter("stream")):
        for place, each in enumerate(members):
            size, share = _counted(each["rows"], "row"), f"{each['row_share']:.1%} of the stream's rows"
            if (hours := each["hours"]) is not None:
                size += f", {hours:,.{2 if hours >= 1 else 4}f} hours"
                share += f" and {each['hour_share']:.1%} of its hours"
            yield _item(
                "" if place else stream, f"{each['path']}: {size}; {share}; repeats {each['repeats']:.3g} times"
            )


def _epoch(epoch: dict[str, Any]) -> Iterator[str]:
    updates = f"{_counted(epoch['updates'], 'update')} on {_counted(epoch['ranks'], 'rank')}"
    yield f"The first epoch: {_counted(epoch['steps'], 'step')}, which make {updates}"
    for name, stream in epoch["streams"].items():
        rows = f"{_counted(stream['rows'], 'row')} ({stream['row_share']:.1%} of the mix)"
        yield _item(name, f"{rows} in {stream['batches']:,} of the steps, {stream['padding_share']:.1%} padding")
        if stream["shapes"]:
            yield _item("", f"padded to {_counted(stream['shapes'], 'shape')}")
        if "cropped_share" in stream:
            yield _item("", f"{stream['cropped_share']:.3%} of the audio is lost by cropping to the shortest row")
        if shares := stream["masked_share"]:
            yield _item("", "masked: " + ", ".join(f"{share:.1%} {_MASKED[kind]}" for kind, share in shares.items()))
    if shares := epoch["target_share"]:
        yield _item("targets", ", ".join(f"{share:.1%} {_TARGETS[loss]} ({loss})" for loss, share in shares.items()))
    if shares := epoch["waiting_share"]:
        waits = ", ".join(f"{share:.1%} of the time on {ranks} ranks" for ranks, share in shares.items())
        would_help = not epoch["grouped"] and max(shares.values()) > _NOTABLE_WAITING
        yield _item("waiting", f"for the slowest rank, {waits}" + "; see --grouped-shuffling" * would_help)


def _item(label: str, text: str) -> str:
    return f"  {label:<13} {text}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _spread(quantiles: dict[str, float]) -> str:
    return "{min} to {max}, median {median}, 95% up to {p95}".format(**quantiles)


def _by_rows(counts: dict[str, int], unit: str = "") -> str:
    return ", ".join(f"{value}{unit} ({_counted(rows, 'row')})" for value, rows in counts.items())


def _printable(text: str) -> str:
    """Escapes control codes, which a manifest may hold, and characters that the terminal's encoding lacks."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
