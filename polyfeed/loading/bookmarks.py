"""A position as a checkpoint stores it, and whether a stored one still fits the data."""

import copy
import logging
from typing import Any

from polyfeed.common import name_some
from polyfeed.errors import DataError, line_name
from polyfeed.loading.changed_clips import describe_clips, restore_clips
from polyfeed.loading.plan import Planner, Position
from polyfeed.loading.windows import WindowedStream

logger = logging.getLogger(__name__)

STATE_VERSION = 3
# A position that uses nothing of version 3 is written as version 2, with only these limits.
_LIMITS_OF_VERSION_2 = {"max_tokens", "batch_size", "size_multiple"}
# Goes up with every release that corrects how rows or their lengths are read.
READING_VERSION = 2

_OTHER_DATA = "the saved position belongs to other data or settings"
_WAY_OUT = "Restore them, or train in a new folder, or start the data afresh (in fairseq, with --reset-dataloader)"
_NOT_EXACT = (
    "the position was saved by an earlier polyfeed, and the rows or their lengths now read otherwise. The run goes on "
    "in pass %d after step %d, and this pass is not exact: it may repeat some rows and miss others"
)
_TOO_MANY_TO_TELL = (
    "too many clips have changed since the position was saved to work out their former lengths. The run goes on in "
    "pass %d after step %d, and this pass is not exact: it may repeat some rows and miss others"
)

Clips = dict[str, dict[str, str]]  # by stream


class Bookmarks:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._windowed = [stream for stream in planner.mixture.streams if isinstance(stream, WindowedStream)]
        self._clips: dict[int, Clips] = {}  # of the latest pass that was saved, or of all where there are no windows

    def save(self, position: Position) -> dict[str, Any]:
        planner, (number, step) = self._planner, position
        plan = planner.fingerprint()
        version = 2 if plan["limits"].keys() == _LIMITS_OF_VERSION_2 else STATE_VERSION
        state: dict[str, Any] = {"version": version, "reading": READING_VERSION, "position": list(position)}
        state |= {"plan": plan, "apportioned": planner.apportioned}
        if planner.groups:
            state["groups"] = {"since": planner.groups.since, "offset": planner.groups.offset(number)}
        if self._windowed:
            state["marks"] = {stream.name: stream.marks() for stream in self._windowed}
            if not step:  # nothing has been read of the pass, so its windows need not be opened
                return state | {"clips": {}}
            state["windows"] = planner.of_pass(number).fingerprint()["data"]
        return state | {"clips": copy.deepcopy(self._clips_of(number if self._windowed else 1))}

    def restore(self, state: dict[str, Any], between_epochs: bool) -> Position:
        if state["version"] > STATE_VERSION:
            raise DataError(f"the saved position has format version {state['version']}, which needs a newer polyfeed")
        planner, saved, now = self._planner, state["plan"], self._planner.fingerprint()
        if "groups" not in state:  # grouping can begin at any resume
            now["limits"].pop("grouped", None)
        changed = [part for part in now if now[part] != saved[part]]
        excused = ["limits"] * between_epochs
        if (
            state.get("reading", 1) < READING_VERSION
            and saved["data"].keys() == now["data"].keys()
            and not self._windowed
        ):
            excused.append("data")
        refused, warning = [part for part in changed if part not in excused], _NOT_EXACT
        if refused == ["data"] and self._restore_clips(planner, saved["data"], state.get("clips", {})):
            refused, warning = [], _TOO_MANY_TO_TELL
        if refused:
            marks = state.get("marks", {})
            differences = [each for stream in self._windowed for each in stream.changes(marks.get(stream.name, []))]
            differences += [f"{part} was {saved[part]} and is {now[part]}" for part in refused]
            raise DataError(f"{_OTHER_DATA}: {'; '.join(differences)}. {_WAY_OUT}")
        if planner.apportioned != state.get("apportioned", False):
            planner.apportioned = not planner.apportioned
            planner.replan(rows_changed=False)
        number, step = state["position"]
        if "limits" in changed and step:
            logger.warning("the batch limits have changed: the first %d steps of this pass are read again", step)
            step = 0
        self._restore_groups(state, step)
        data = saved["data"]
        if "windows" in state:
            planner, data, warning = planner.of_pass(number), state["windows"], _TOO_MANY_TO_TELL
            self._require_same_windows(planner, state)
        if planner.fingerprint()["data"] != data:
            step = min(step, len(planner[number]) - 1)  # the pass may have become shorter
            logger.warning(warning, number, step)
        return number, step

    def _restore_groups(self, state: dict[str, Any], step: int) -> None:
        """``step`` is where the run goes on. Unless it goes on as it was, a group begins there."""
        number, saved_step = state["position"]
        if groups := state.get("groups"):
            self._planner.regroup(groups["since"], number, groups["offset"] if step == saved_step else 0)
            return
        # Releases took --grouped-shuffling without effect, so their runs must end the pass in the order it began in.
        self._planner.regroup(number + bool(step), number, -step)
        if self._planner.groups and step:
            logger.info("the position was saved without groups, so they begin with the next pass")

    def _clips_of(self, number: int) -> Clips:
        if number not in self._clips:
            streams = self._planner.of_pass(number).mixture.streams
            self._clips = {number: {stream.name: clips for stream in streams if (clips := describe_clips(stream))}}
        return self._clips[number]

    def _require_same_windows(self, planner: Planner, state: dict[str, Any]) -> None:
        changed = [each.source for each in planner.mixture.streams if each.fingerprint != state["windows"][each.name]]
        if changed and not self._restore_clips(planner, state["windows"], state["clips"]):
            cause = f"the rows or lengths of this epoch's window of {changed[0]} differ"
            raise DataError(f"{_OTHER_DATA}: {cause}. {_WAY_OUT}")

    def _restore_clips(self, planner: Planner, fingerprints: dict[str, str], clips: Clips) -> bool:
        """Whether the data differs only in some clips. Their rows are charged to the budget, and get back the lengths
        that the run was planned with, where those can be told."""
        budget, streams = planner.mixture.budget, planner.mixture.streams
        if fingerprints.keys() != {stream.name for stream in streams}:
            return False
        for stream in (each for each in streams if each.fingerprint != fingerprints[each.name]):
            if not (difference := stream.name in clips and restore_clips(stream, clips[stream.name], budget.limit)):
                return False
            faults, untold = difference
            if (count := len(faults) + untold) > budget.limit:
                named = name_some(count, (f"{fault.path}, {line_name(fault.path, fault.line)}" for fault in faults))
                raise DataError(
                    f"{_OTHER_DATA}: the clips of {'at least ' * bool(untold)}{count} rows have changed, and "
                    f"--max-bad-rows allows {budget.limit}{': ' * bool(faults)}{named * bool(faults)}. {_WAY_OUT}"
                )
            if not untold:
                stream.fingerprint = fingerprints[stream.name]
                planner.replan(rows_changed=True)
                self._clips = {}
                budget.spend(faults)
        return True
