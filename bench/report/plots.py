"""Draws figures by size or by count, with the range of their runs."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from records import Part

SIZE = "Message size (bytes)"
PEERS = "Connected peers"
LATENCY = ("latency_us", SIZE, "Half round trip (µs)")
BANDWIDTH = ("bandwidth_MBps", SIZE, "Bandwidth (MB/s)")

# By part and file, each panel's metric and the labels of its axes.
PLOTS = {
    "local": {"latency": [LATENCY], "bandwidth": [BANDWIDTH]},
    "verbs": {"latency": [LATENCY], "bandwidth": [BANDWIDTH]},
    "scale": {
        "memory": [
            ("resident_bytes", PEERS, "Resident memory (bytes)"),
            ("pinned_bytes", PEERS, "Pinned memory (bytes)"),
        ]
    },
}


def draw(axes: Axes, part: Part, metric: str) -> None:
    for contestant, series in sorted(part.figures[metric].items()):
        points = sorted(series)
        figures = [series[at] for at in points]
        (line,) = axes.loglog(
            points,
            [figure.value for figure in figures],
            "o-" if "lazyverbs" in contestant else ".--",
            label=contestant,
        )
        lows, highs = ([end(figure.runs) for figure in figures] for end in (min, max))
        axes.fill_between(points, lows, highs, color=line.get_color(), alpha=0.15)
    axes.grid(alpha=0.3)
    axes.legend()


def plot_part(name: str, part: Part, directory: Path) -> None:
    for subject, panels in PLOTS.get(name, {}).items():
        file = directory / f"{name}-{subject}.png"
        file.unlink(missing_ok=True)
        if not all(metric in part.figures for metric, _, _ in panels):
            continue
        canvas = Canvas(figsize=(6.5 * len(panels), 4.5), layout="constrained")
        is_emulated = any("emulation" in remark for remark in part.remarks)
        canvas.suptitle(f"{name}: {subject}" + (" (Soft-RoCE, emulated)" if is_emulated else ""))
        for index, (metric, across, up) in enumerate(panels, 1):
            draw(canvas.add_subplot(1, len(panels), index, xlabel=across, ylabel=up), part, metric)
        canvas.savefig(file, dpi=110)
