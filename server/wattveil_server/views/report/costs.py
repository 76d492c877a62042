"""The report's part on traffic and time."""

from dataclasses import dataclass

from wattveil_edge.html.charts import Curve, lines
from wattveil_edge.html.page import Kind, Panel
from wattveil_server.record.rounds import RoundRow
from wattveil_server.views.study import StudyView
from wattveil_server.views.summary import StoredSummary


@dataclass(frozen=True)
class Modelled:
    """A device's training round by the cost model. `compute_s` is its matrix products alone, on `board`."""

    bytes_up: int
    bytes_down: int
    compute_s: float
    board: str


def costs(
    study: StudyView, summary: StoredSummary | None, modelled: Modelled | None
) -> tuple[str, list[Panel]]:
    """The sentence on what the study cost, and the panels on each round's traffic and time."""
    if not (closed := {at: row for at, row in enumerate(study.rounds, 1) if row.closed is not None}):
        return "No round has ended, so it has cost nothing yet.", []
    numbers, rows = list(closed), list(closed.values())
    devices = study.devices or max(map(_sharers, rows))
    total_bytes = sum(row.bytes_up + row.bytes_down for row in study.traffic) / devices
    seconds = [(row.closed or 0) - row.opened for row in rows]
    total_s = sum(seconds) if summary is None or summary.seconds is None else summary.seconds
    sentence = (
        f"{'It cost' if summary else 'So far it has cost'} each of {devices:,} gateways about "
        f"{_size(total_bytes)} of traffic over {len(rows):,} rounds, in {_duration(total_s)}."
    )
    traffic = [
        Curve("up", numbers, [row.bytes_up / _sharers(row) / 1000 for row in rows]),
        Curve("down", numbers, [row.bytes_down / _sharers(row) / 1000 for row in rows]),
    ]
    times = [Curve("whole round", numbers, seconds)]

    def level(name: str, value: float) -> Curve:
        return Curve(f"{name}, modelled", [numbers[0], numbers[-1]], [value, value], dashed=True)

    if modelled:
        traffic += [level("up", modelled.bytes_up / 1000), level("down", modelled.bytes_down / 1000)]
        times.append(level(f"a gateway's matrix products on a {modelled.board}", modelled.compute_s))
    kinds: tuple[Kind, ...] = ("modelled", "exact") if modelled else ("exact",)
    on_traffic = "Whole MQTT packets are counted. The modelled lines are for a training round."
    on_time = "The command wattveil profile models all of a gateway's work."
    if summary and summary.transport == "memory":
        on_time = f"The memory link's clock is virtual, so only waiting shows. {on_time}"
    return sentence, [
        Panel("Traffic", kinds, lines(traffic, "round", "kB for each gateway"), on_traffic),
        Panel("Time", kinds, lines(times, "round", "seconds"), on_time),
    ]


def _sharers(row: RoundRow) -> int:
    """The devices that a round's bytes are divided among. A custodian's round may have listed none."""
    return len(row.cohort) or row.enrolled or 1


def _size(count: float) -> str:
    return f"{count / 1e3:.0f} kB" if count < 1e6 else f"{count / 1e6:,.1f} MB"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
