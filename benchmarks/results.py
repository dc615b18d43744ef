"""A benchmark's figures, as a table and as a chart."""

from collections.abc import Sequence
from dataclasses import dataclass

_OURS, _THEIRS = "#1f6fb5", "#b8bcc2"


@dataclass(frozen=True)
class Result:
    work: str
    reference: str  # the contender that ratios are to
    target: float | None
    speeds: dict[str, float]  # "polyfeed" first
    unit: str = "x real time"

    def ratio(self, who: str = "polyfeed") -> float:
        return self.speeds[who] / self.speeds[self.reference]

    def __str__(self) -> str:
        verdict = "" if self.target is None else f"; target {self.target:g}: "
        verdict += "" if self.target is None else "met" if self.ratio() >= self.target else "MISSED"
        lines = [f"  {who:40}{speed:12,.0f} {self.unit}{self.ratio(who):9.2f}" for who, speed in self.speeds.items()]
        return "\n".join([f"{self.work}: {self.ratio():.2f} times {self.reference}{verdict}", *lines])


def draw_chart(results: Sequence[Result], caption: str, path: str) -> None:
    """Each result has its own scale, and polyfeed's bar tells its ratio to the reference."""
    from matplotlib.figure import Figure

    heights = [len(result.speeds) + 0.5 for result in results]
    figure = Figure(figsize=(8, 0.24 * sum(heights) + 0.35 * len(results)), layout="constrained")
    for axes, result in zip(
        figure.subplots(len(results), squeeze=False, height_ratios=heights).flat, results, strict=True
    ):
        names = sorted(result.speeds, key=result.speeds.__getitem__)
        speeds = [result.speeds[name] for name in names]
        bars = axes.barh(names, speeds, color=[_OURS if name == "polyfeed" else _THEIRS for name in names])
        gain = {"polyfeed": f"  ({result.ratio():.1f} times)"}
        labels = [f"{result.speeds[name]:,.0f}{gain.get(name, '')}" for name in names]
        axes.bar_label(bars, labels, padding=3, fontsize=9)
        axes.set_title(f"{result.work} ({result.unit})", loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.3 * max(speeds)))
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    figure.supxlabel(caption, fontsize=8, color="#555555")
    figure.savefig(path, dpi=110)
