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


@dataclass
class Record:
    metric: str
    contestant: str
    at: int
    value: float
    # Between the two cores, in nanoseconds; 0 if it was not measured.
    distance: float


def read_records(file: Path) -> tuple[list[Record], list[str]]:
    records: list[Record] = []
    remarks: list[str] = []
    distance = 0.0
    for line in file.read_text().splitlines():
        contestant, metric, at, value = line.split("\t", 3)
        if metric == "core_distance_ns":
            distance = float(value)
        elif metric not in REMARKS:
            records.append(Record(metric, contestant, int(at), float(value), distance))
        else:
            remarks.append(value if metric == "note" else f"{contestant} {metric}: {value}")
    return records, list(dict.fromkeys(remarks))


def reduce_records(records: list[Record], remarks: list[str]) -> Part:
    part = Part(remarks=remarks)
    for record in records:
        part.add(record.metric, record.contestant, record.at, record.value)
    return part
