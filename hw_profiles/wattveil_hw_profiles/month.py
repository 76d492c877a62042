"""A month of one gateway on a board and a link: its studies, idling, scoring, retraining and storage."""

from collections.abc import Mapping

from wattveil_edge.gateway.settings import Scoring
from wattveil_hw_profiles.gateway_costs import GatewayCosts
from wattveil_hw_profiles.hardware import Board, Hardware
from wattveil_hw_profiles.projection import DAY_S, MONTH_S, study_seconds
from wattveil_hw_profiles.results import Cost, Month
from wattveil_hw_profiles.traffic_model import Traffic

_UNITS = {"times": "", "computing": "s", "energy": "J", "traffic": "B", "card_writes": "B"}
_LEFT_OUT = (
    "live intake, and the more frequent scoring that it brings",
    "the CPU time of waiting, about 0.2% of an x86 core",
    "logs, and the file system's own writes",
)


def model_month(
    studies: float, traffic: Traffic, gateway: GatewayCosts, seconds: Mapping[str, float], hardware: Hardware
) -> Month:
    """The month of a gateway that stays connected and has the default `[scoring]`.

    `seconds` has each step's time on the board.
    """
    board, link, radio_w = hardware.board, hardware.link, hardware.radio_w

    def radio_j(up_bytes: float, down_bytes: float) -> float:
        return (radio_w or 0) * link.airtime_s(up_bytes, down_bytes)

    def repeated(name: str, times: float, each_s: float) -> dict[str, float]:
        return {
            "times": times,
            "computing": times * each_s,
            "energy": times * each_s * board.work_w,
            "card_writes": times * gateway.written_bytes[name],
        }

    moved, idle, schedule = traffic.total(), traffic.idle, Scoring()
    idle_bytes = (idle.mqtt + idle.tls + idle.tcp) * MONTH_S
    items = {
        "studies": repeated("study", studies, study_seconds(traffic, seconds)),
        "idle": {
            "energy": board.idle_w.value * MONTH_S + radio_j(idle_bytes / 2, idle_bytes / 2),
            "traffic": idle_bytes,
        },
    }
    items["studies"]["energy"] += studies * radio_j(moved.up, moved.down)
    items["studies"]["traffic"] = studies * (moved.up + moved.down + traffic.tcp_bytes)
    for name, every_s in (("scoring", schedule.every_s), ("retraining", schedule.retrain_s)):
        if name in gateway.cpu_s:  # The end of a study brings one more.
            items[name] = repeated(name, MONTH_S / every_s + studies, seconds[name])
    items["total"] = {
        name: sum(each.get(name, 0) for each in items.values()) for name in _UNITS if name != "times"
    }
    costs = [
        Cost(item, name, unit, figures[name])
        for item, figures in items.items()
        for name, unit in _UNITS.items()
        if name in figures
    ]
    return Month(
        days=MONTH_S // DAY_S,
        rows=[*costs, *_storage(gateway, studies), *_basis(gateway, board)],
        left_out=[*_LEFT_OUT, "the radio's energy"] if radio_w is None else list(_LEFT_OUT),
    )


def _storage(gateway: GatewayCosts, studies: float) -> list[Cost]:
    """What the gateway holds at the end of its first month."""
    files = [Cost("storage", name, "B", size, "measured") for name, size in gateway.file_bytes.items()]
    files.append(Cost("storage", "ledger", "B", gateway.ledger_bytes + studies * gateway.ledger_growth_bytes))
    return [*files, Cost("storage", "total", "B", sum(each.value for each in files))]


def _basis(gateway: GatewayCosts, board: Board) -> list[Cost]:
    """The figures that the month's times and energies rest on, besides those of a round."""
    return [
        *(Cost("basis", f"one_{name}_here", "s", each, "measured") for name, each in gateway.cpu_s.items()),
        Cost("basis", "board_speed", "FLOP/s", board.flops_per_s.value, "quoted"),
        Cost("basis", "board_idle_power", "W", board.idle_w.value, "quoted"),
        Cost("basis", "board_load_power", "W", board.load_w.value, "quoted"),
    ]
