"""A worklist: the households to inspect next, drawn from scores files and from gateways' answers."""

import heapq
import itertools
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from wattveil_edge.readings.meters.labels import LabelsFile, gateway_of
from wattveil_edge.readings.meters.layout import has_label_column
from wattveil_edge.readings.tables.columns import plain
from wattveil_edge.readings.tables.ids import TypedIds, has_lost_digits
from wattveil_edge.readings.tables.numbers import find_decimal_mark, parse_row
from wattveil_edge.readings.tables.output import as_text, from_text, write_csv
from wattveil_edge.readings.tables.records import read_lines
from wattveil_edge.readings.tables.sheet import open_sheet, read_list
from wattveil_edge.readings.tables.vocabulary import is_heading
from wattveil_protocol.errors import InputError
from wattveil_protocol.fleet_messages import MAX_TEXT_CHARACTERS, Candidate
from wattveil_protocol.settings.data import Data

_REASONS = ("reason_1", "reason_2", "reason_3")
_COLUMNS = ("rank", "id", "score", "device", *_REASONS, "pick")
_ID_HEADING = re.compile(
    r"(id)|(cons[ _]?no|mpan|mprn|nmi|lclid"
    r"|(?:household|customer|consumer|meter|account)[ _-]?(?:id|no|number)?)"
    r"|((?:user|client)[ _-]?(?:id|no|number)?)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Worklist:
    """The households to inspect, as the rows of `rank,id,score,device`, three reasons, and `pick`.

    `pick` is "score" or "random". `missing` has the reason for each gateway that sent nothing.
    """

    rows: list[dict[str, Any]]
    missing: dict[str, str]
    warnings: tuple[str, ...]

    def write(self, file: IO[str]) -> None:
        """As CSV. With a column `label` added for the results, the file serves as `--labels`."""
        cells = (row | {"score": f"{row['score']:.6f}"} for row in self.rows)
        write_csv(file, [_COLUMNS, *([as_text(str(row[name])) for name in _COLUMNS] for row in cells)])


def choose(
    candidates: Iterable[tuple[str, Candidate]],
    top: int,
    at_random: int,
    models: Mapping[str, str] | None = None,
) -> tuple[list[dict[str, Any]], list[str]]:
    """`top` rows from these devices' candidates, of which the last `at_random` are random picks, and
    warnings.

    `models` names the model that scored each device's households, unless they all have the same.
    """
    best: dict[tuple[str, str], tuple[str, Candidate]] = {}
    for device, each in candidates:
        if (key := (device, each.id)) not in best or each.score > best[key][1].score:
            best[key] = device, each
        if len(best) > 10 * top + 1000:  # Memory does not grow with a file.
            kept = _chosen(best.values(), top, 2 * top, models or {})
            best = {(pair[0], pair[1].id): pair for pair, _ in kept}
    chosen = _chosen(best.values(), top - at_random, at_random, models or {})
    rows = [
        {"rank": rank, "id": each.id, "score": round(each.score, 6), "device": device}
        | dict(zip(_REASONS, (*map(_printable, each.reasons), "", "", ""), strict=False))
        | {"pick": pick}
        for rank, ((device, each), pick) in enumerate(chosen, 1)
    ]
    devices = dict[str, str]()
    for (device, each), _ in chosen:
        if (other := devices.setdefault(each.id, device)) != device:
            return rows, [
                f"ids such as {each.id[:64]!r} come from both {other} and {device}, and are listed as "
                "different households: keep the column `device` with their results"
            ]
    return rows, []


def _chosen(
    pairs: Iterable[tuple[str, Candidate]], by_score: int, at_random: int, models: Mapping[str, str]
) -> list[tuple[tuple[str, Candidate], str]]:
    """Two models' scores cannot be compared, so the models take turns, in proportion to their devices."""
    devices, seen = Counter(models.values()), Counter[str]()
    turns = []
    for device, each in sorted(pairs, key=lambda pair: (-pair[1].score, pair[1].id, pair[0])):
        seen[model := models.get(device, "")] += 1
        turn = (seen[model] - 0.5) / (devices[model] or 1)
        # A score of 0 is no grounds for a visit under any model.
        turns.append(((each.score == 0, turn), (device, each)))
    ranked = [pair for _, pair in sorted(turns, key=lambda entry: entry[0])]
    picked = heapq.nsmallest(at_random, ranked[by_score:], key=lambda pair: pair[1].ticket)
    return [*((each, "score") for each in ranked[:by_score]), *((each, "random") for each in picked)]


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:MAX_TEXT_CHARACTERS].split())))


@dataclass(frozen=True)
class Inspected:
    """The inspected households, as the file at `path` spells them.

    `by_gateway` has the `ids` under each name in the column `device`, and under "" those that have none.
    `devices` are the names of the worklist's sources. All names are in lower case.
    """

    path: Path
    ids: TypedIds
    by_gateway: dict[str, TypedIds]
    devices: Collection[str]
    has_id_heading: bool

    def may_include(self, device: str, household: str) -> bool:
        """Whether a row may be this household's.

        Another gateway's row never is. Or a gateway could send guessed ids, to see who was inspected.
        """
        return any(ids.like(household) for name, ids in self.by_gateway.items() if self._is_for(name, device))

    def _is_for(self, name: str, device: str) -> bool:
        """A name that is no source's may be an earlier scores file's, unless the file knows this device."""
        is_renamed = name not in self.devices and device.lower() not in self.by_gateway
        return name in ("", device.lower()) or is_renamed

    def leave_out(
        self, candidates: Iterable[tuple[str, Candidate]], warnings: list[str], *, is_everyone: bool
    ) -> Iterator[tuple[str, Candidate]]:
        """These devices' candidates, less the inspected. After the last, it adds to the `warnings`.

        With `is_everyone`, the candidates are all the households that their sources have.
        """
        # Whether 42 stands for 0042 depends on whether any household is called 42.
        alike = []
        for device, each in candidates:
            if self.ids.like(each.id):
                alike.append((device, each))
            else:
                yield device, each
        meanings = self._meanings(alike)
        left_out = set(meanings.values())
        others = [(device, each) for device, each in alike if (device, each.id) not in left_out]
        yield from others
        # Each kind of doubt is voiced once.
        doubts = dict[str, str]()
        for (name, typed), (device, household) in sorted(meanings.items()):
            if typed != household:
                doubts.setdefault(
                    "respelt",
                    f"{self.path} has ids such as {typed!r}, which was taken for {household!r}: "
                    "correct them, and keep the column as text in a spreadsheet",
                )
            if name not in ("", device.lower()):
                doubts.setdefault(
                    "renamed",
                    f"{self.path} gives {typed!r} to {name[:64]!r}, which is none of these sources, so it "
                    f"was taken for that of {device}: correct the column `device`",
                )
        for device, each in others:
            for name, ids in self.by_gateway.items():
                for typed in ids.like(each.id):
                    if not self._is_for(name, device):
                        doubts.setdefault(
                            "moved",
                            f"{each.id[:64]!r} of {device} counts as not inspected, as {self.path} gives "
                            f"that id to {name[:64]!r}: if it is the same household, correct its device",
                        )
                    elif len(typed) < len(each.id):
                        doubts.setdefault(
                            "shortened",
                            f"{each.id!r} counts as not inspected, as {typed!r} in {self.path} is another "
                            "household's id: check that no spreadsheet has shortened it",
                        )
        warnings += doubts.values()
        found = {typed for _, typed in meanings}
        if is_everyone and (strays := [typed for typed in self.ids.typed if typed not in found]):
            warnings.append(
                f"{self.path} has ids that match no household of the scores files, such as "
                f"{strays[0][:64]!r}: unless they are another gateway's households, correct them"
            )

    def _meanings(self, alike: Collection[tuple[str, Candidate]]) -> dict[tuple[str, str], tuple[str, str]]:
        """For each row's device and id, those of the household that it stands for, if any."""
        meanings = {}
        for name, ids in self.by_gateway.items():
            owners = defaultdict[str, set[str]](set)
            for device, each in alike:
                if self._is_for(name, device):
                    owners[each.id].add(device)
            for typed, found in ids.meanings(owners).items():
                if len(found) > 1:
                    raise InputError(
                        f"{typed!r} in {self.path} is no household's id, and may be "
                        f"{' or '.join(map(repr, sorted(found)[:5]))}: write the id in full"
                    )
                if len(devices := sorted(owners[found[0]])) > 1:
                    raise InputError(
                        f"{typed!r} in {self.path} may be the household of {' or '.join(devices[:5])}: "
                        "give its gateway's name in a column `device`"
                    )
                meanings[name, typed] = devices[0], found[0]
        if not (meanings or self.has_id_heading):
            raise InputError(
                f"{self.path} has no heading of ids, and names none of the households that would be listed: "
                "head the households' ids with `id`"
            )
        return meanings


def read_inspected(path: Path, devices: Iterable[str]) -> Inspected:
    """The ids in a list or, in a file with a column of labels, those that have a result.

    `devices` are the names of the worklist's sources.
    """
    try:
        sheet = open_sheet(path)
    except InputError:  # A list of one column is no sheet.
        sheet = None
    if sheet and has_label_column(sheet):
        file = LabelsFile(path, Data())
        rows, heading = [(row.gateway, row.household) for row in file.inspections()], file.id_heading
    else:
        cells = read_list(path, _ID_HEADING, "id")
        has_devices = sheet and "device" in map(str.lower, sheet.header)
        gateways = (
            {line: gateway_of(sheet, row) for line, row in sheet.rows()} if sheet and has_devices else {}
        )
        rows = [(gateways.get(line, ""), from_text(cell)) for line, cell in cells]
        # Whatever `read_list` passes over above the first id ends with a heading that it knows.
        above = itertools.islice(read_lines(path), cells[0][0] - 1 if cells else None)
        is_headed = any(map(str.strip, above))
        if not (is_headed or rows):
            raise InputError(f"{path} is empty: if no household has been inspected, leave out --inspected")
        heading = "id" if is_headed else rows[0][1]
    ids, by_gateway = [typed for _, typed in rows], defaultdict[str, list[str]](list)
    for name, typed in rows:
        by_gateway[name].append(typed)
    if plain(heading) in {*map(plain, _COLUMNS), "label"} - {"id"}:
        raise InputError(f"{path} has no column of ids, only {heading!r}: add one, under the heading `id`")
    for typed in filter(has_lost_digits, ids):
        raise InputError(
            f"the id {typed!r} in {path} has lost digits, as a spreadsheet took it for a number: "
            "write the ids in full, in a column that is formatted as text"
        )
    return Inspected(
        path,
        TypedIds(ids),
        {name: TypedIds(typed) for name, typed in by_gateway.items()},
        {name.lower() for name in devices},
        has_id_heading=not ids or is_heading(heading, "id", "supply_point"),
    )


def read_scores(path: Path) -> Iterator[Candidate]:
    """The households in a file that `predict` or a gateway wrote."""
    sheet, draw = open_sheet(path), random.SystemRandom().random
    free = dict(enumerate(sheet.header))
    id_column, score_column = map({plain(name): at for at, name in free.items()}.get, ("id", "score"))
    if id_column is None or score_column is None:
        raise InputError(
            f"{path} is not a scores file, as it lacks id or score: make one with `wattveil predict`"
        )
    reasons = [at for at, name in free.items() if plain(name).startswith("reason")]
    mark = find_decimal_mark(sheet, [score_column])
    for line, cells in sheet.rows():
        (score,), name = (
            parse_row(sheet, line, cells, [score_column], mark),
            from_text(cells[id_column].strip()),
        )
        if not (name and (math.isnan(score) or 0 <= score <= 1)):
            raise InputError(f"{path}, line {line}: a row needs an id, and a score from 0 to 1")
        if not math.isnan(score):
            yield Candidate(name, score, tuple(filter(None, (cells[at].strip() for at in reasons))), draw())
