"""Sets lazyverbs' figures against its peers'."""

from dataclasses import dataclass

from records import Figure, Part

HIGHER_IS_BETTER = ("bandwidth_MBps", "messages_per_s", "over_processes")

# Ours, and the peers whose best figure it is divided by.
RIVALS = (
    ("local-lazyverbs", ("local-shm", "local-ucx")),
    ("mpi-lazyverbs", ("mpi-sm", "mpi-ucx")),
    ("lazyverbs", ("rxm",)),
    ("lazyverbs", ("rxm-srx",)),
    ("lazyverbs", ("lnx",)),
    ("lazyverbs", ("ucx",)),
    ("lazyverbs", ("bare-verbs",)),
)


@dataclass
class Ratio:
    value: float
    # The sum of the two figures' noise, as a share of the ratio.
    noise: float


def best_of(part: Part, metric: str, peers: tuple[str, ...], at: int) -> Figure | None:
    measured = [part.series(metric, peer) for peer in peers]
    if any(at not in series for series in measured):
        return None
    choose = max if metric.endswith(HIGHER_IS_BETTER) else min
    return choose((series[at] for series in measured), key=lambda figure: figure.value)


def ratios_of(part: Part, metric: str) -> dict[str, dict[int, Ratio]]:
    ratios: dict[str, dict[int, Ratio]] = {}
    for ours, rivals in RIVALS:
        peers = tuple(peer for peer in rivals if part.series(metric, peer))
        if not peers:
            continue
        best = "better-mpi" if ours.startswith("mpi") else "better-local"
        title = f"ours/{peers[0] if len(peers) == 1 else best}"
        for at, figure in part.series(metric, ours).items():
            theirs = best_of(part, metric, peers, at)
            if theirs and theirs.value > 0:
                ratio = Ratio(figure.value / theirs.value, figure.noise + theirs.noise)
                ratios.setdefault(title, {})[at] = ratio
    return ratios
