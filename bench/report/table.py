"""Lays a part out as text: a row for each point, and a column for each contestant and ratio."""

import textwrap

from ratios import Ratio, ratios_of
from records import Figure, Part


def cell(figure: Figure | Ratio | None) -> str:
    if figure is None:
        return "-"
    text = f"{figure.value:,.0f}" if abs(figure.value) >= 100 else f"{figure.value:.3g}"
    return f"{text} ±{figure.noise:.0%}" if figure.noise else text


def align(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]


def grid(part: Part, contestants: list[str]) -> list[str]:
    """The points of these contestants, with the ratios among them."""
    points: dict[tuple[str, int], dict[str, str]] = {}
    titles = dict.fromkeys(contestants)
    for metric, by_contestant in part.figures.items():
        chosen = {name: by_contestant[name] for name in contestants if name in by_contestant}
        ratios = ratios_of(Part({metric: chosen}), metric)
        titles.update(dict.fromkeys(ratios))
        for at in sorted({at for series in chosen.values() for at in series}):
            points[metric, at] = {name: cell(series.get(at)) for name, series in chosen.items()}
            points[metric, at].update({name: cell(ratio.get(at)) for name, ratio in ratios.items()})
    rows = [
        [metric, f"{at:,}", *(cells.get(title, "-") for title in titles)]
        for (metric, at), cells in points.items()
    ]
    return align([["", "at", *titles], *rows])


def family(contestant: str) -> str:
    prefix = contestant.split("-")[0]
    return prefix if prefix in ("local", "mpi") else "device"


def format_part(name: str, part: Part) -> str:
    contestants = {contestant for figures in part.figures.values() for contestant in figures}
    ordered = sorted(contestants, key=lambda each: ("lazyverbs" not in each, each))
    lines = [f"== {name} ==", ""]
    for wanted in ("device", "local", "mpi"):
        if members := [each for each in ordered if family(each) == wanted]:
            lines += [*grid(part, members), ""]
    lines += [textwrap.fill(remark, 100) for remark in part.remarks]
    return "\n".join(lines) + "\n"
