"""Keeps apart the runs made on near and on far cores, which differ more than the contestants do."""

from math import sqrt
from statistics import median, quantiles

from records import Part, Record, reduce_records

# Distances within this factor count as one placement.
SAME_PLACEMENT = 2


def describe(records: list[Record], total: int) -> str:
    typical = median(record.distance for record in records)
    return (
        f"Only the {len(records) / total:.0%} of runs in which a cache line took about "
        f"{typical:.0f} ns between the two cores."
    )


def by_placement(name: str, records: list[Record], remarks: list[str]) -> dict[str, Part]:
    """The commoner placement keeps the part's name."""
    distances = [record.distance for record in records]
    cuts = quantiles(distances, n=50, method="inclusive") if len(distances) > 1 else [0]
    if cuts[-1] <= cuts[0] * SAME_PLACEMENT:
        return {name: reduce_records(records, remarks)}
    boundary = sqrt(cuts[0] * cuts[-1])
    near = [record for record in records if record.distance <= boundary]
    far = [record for record in records if record.distance > boundary]
    groups = {name: near, f"{name}-far": far}
    if len(far) > len(near):
        groups = {name: far, f"{name}-near": near}
    return {
        title: reduce_records(group, [describe(group, len(records)), *remarks])
        for title, group in groups.items()
    }
