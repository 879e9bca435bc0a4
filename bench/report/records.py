"""Reads a part's raw records, and reduces the runs of each point to a figure."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

REMARKS = ("note", "version", "skipped", "failed")


@dataclass
class Figure:
    runs: list[float] = field(default_factory=list)

    @property
    def value(self) -> float:
        return median(self.runs)

    @property
    def noise(self) -> float:
        """Half the range of the runs, as a share of their median."""
        return (max(self.runs) - min(self.runs)) / 2 / abs(self.value) if self.value else 0


Series = dict[int, Figure]


@dataclass
class Part:
    # By metric, contestant, and the size or count that it was measured at.
    figures: dict[str, dict[str, Series]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def series(self, metric: str, contestant: str) -> Series:
        return self.figures.get(metric, {}).get(contestant, {})

    def add(self, metric: str, contestant: str, at: int, value: float) -> None:
        series = self.figures.setdefault(metric, {}).setdefault(contestant, {})
        series.setdefault(at, Figure()).runs.append(value)


def read_part(file: Path) -> Part:
    part = Part()
    for line in file.read_text().splitlines():
        contestant, metric, at, value = line.split("\t", 3)
        if metric not in REMARKS:
            part.add(metric, contestant, int(at), float(value))
            continue
        remark = value if metric == "note" else f"{contestant} {metric}: {value}"
        if remark not in part.remarks:
            part.remarks.append(remark)
    return part
