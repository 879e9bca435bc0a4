"""Draws figures by size or by count, with the range of their runs."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from ratios import HIGHER_IS_BETTER, ratios_of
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


def draw_ratios(axes: Axes, part: Part) -> None:
    for metric, subject, style in (("latency_us", "Ping-pong", "o-"), (BANDWIDTH[0], "Stream", ".:")):
        for title, series in ratios_of(part, metric).items():
            points = sorted(series)
            power = 1 if metric in HIGHER_IS_BETTER else -1
            is_mpi = "mpi" in title
            axes.semilogx(
                points,
                [series[at].value ** power for at in points],
                style,
                base=2,
                color="C1" if is_mpi else "C0",
                label=subject + (", through Open MPI" if is_mpi else ""),
            )
    axes.axhline(1, color="black", linewidth=1)
    axes.grid(alpha=0.3)


def plot_ratios(parts: dict[str, Part], file: Path) -> None:
    """How many times as fast as the best peer, within a node: a panel for each placement."""
    file.unlink(missing_ok=True)
    titles = {"local-near": "Near cores", "local": "", "local-far": "Far cores"}
    titles["local"] = "Far cores" if "local-near" in parts else "Near cores"
    names = [name for name in titles if name in parts]
    if not names:
        return
    canvas = Canvas(figsize=(5 * len(names), 3.6), layout="constrained")
    panels = canvas.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for name, axes in zip(names, panels):
        axes.set(title=titles[name] if len(names) > 1 else "", xlabel=SIZE)
        draw_ratios(axes, parts[name])
    panels[0].set_ylabel("Times as fast as the best peer")
    panels[0].set_ylim(bottom=0)
    panels[0].legend(fontsize="small", loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "lazyverbs"}):
        canvas.savefig(file, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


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
