"""A worklist: the households to inspect next, drawn from scores files and from gateways' answers."""

import heapq
import itertools
import math
import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from wattveil_edge.readings.meters.labels import read_labels
from wattveil_edge.readings.meters.layout import find_labels_layout, has_label_column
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
    candidates: Iterable[tuple[str, Candidate]], top: int, at_random: int
) -> tuple[list[dict[str, Any]], list[str]]:
    """`top` rows from these devices' candidates, of which the last `at_random` are random picks, and
    warnings.
    """
    best: dict[str, tuple[str, Candidate]] = {}
    warnings: list[str] = []
    for device, each in candidates:
        if not warnings and each.id in best and (other := best[each.id][0]) != device:
            warnings.append(
                f"ids such as {each.id[:64]!r} come from both {other} and "
                f"{device}, and each is listed once, with "
                "its higher score: if they are different households, give them different ids"
            )
        if each.id not in best or each.score > best[each.id][1].score:
            best[each.id] = device, each
        if len(best) > 10 * top + 1000:  # Memory does not grow with a file.
            best = {pair[1].id: pair for pair, _ in _chosen(best.values(), top, 2 * top)}
    rows = [
        {"rank": rank, "id": each.id, "score": round(each.score, 6), "device": device}
        | dict(zip(_REASONS, (*map(_printable, each.reasons), "", "", ""), strict=False))
        | {"pick": pick}
        for rank, ((device, each), pick) in enumerate(_chosen(best.values(), top - at_random, at_random), 1)
    ]
    return rows, warnings


def _chosen(
    pairs: Iterable[tuple[str, Candidate]], by_score: int, at_random: int
) -> list[tuple[tuple[str, Candidate], str]]:
    ranked = sorted(pairs, key=lambda pair: (-pair[1].score, pair[1].id))
    picked = heapq.nsmallest(at_random, ranked[by_score:], key=lambda pair: pair[1].ticket)
    return [*((each, "score") for each in ranked[:by_score]), *((each, "random") for each in picked)]


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:MAX_TEXT_CHARACTERS].split())))


@dataclass(frozen=True)
class Inspected:
    """The inspected households, as the file at `path` spells them.

    If the file was a worklist, `gateways` has the gateway that listed each.
    """

    path: Path
    ids: TypedIds
    gateways: dict[str, str]
    has_id_heading: bool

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
        meanings = self.ids.meanings({each.id for _, each in alike})
        self._check(meanings)
        left_out = {household for (household,) in meanings.values()}
        others = [(device, each) for device, each in alike if each.id not in left_out]
        yield from others
        if respelt := sorted(typed for typed, found in meanings.items() if found != [typed]):
            warnings.append(
                f"{self.path} has ids such as {respelt[0]!r}, which was taken for "
                f"{meanings[respelt[0]][0]!r}: correct them, and keep the column as text in a spreadsheet"
            )
        pairs = ((typed, each.id) for _, each in others for typed in self.ids.like(each.id))
        if shortened := next((pair for pair in pairs if len(pair[0]) < len(pair[1])), None):
            typed, household = shortened
            warnings.append(
                f"{household!r} counts as not inspected, as {typed!r} in {self.path} is another "
                "household's id: check that no spreadsheet has shortened it"
            )
        if is_everyone and (strays := [typed for typed in self.ids.typed if typed not in meanings]):
            warnings.append(
                f"{self.path} has ids that no scores file has, such as {strays[0][:64]!r}: unless they "
                "are another gateway's households, correct them"
            )

    def _check(self, meanings: dict[str, list[str]]) -> None:
        if not (meanings or self.has_id_heading):
            raise InputError(
                f"{self.path} seems to have no column of ids, as it names none of these households: "
                "head the households' ids with `id`"
            )
        for typed, found in meanings.items():
            if len(found) > 1:
                raise InputError(
                    f"{typed!r} in {self.path} is no household's id, and may be "
                    f"{' or '.join(map(repr, sorted(found)[:5]))}: write the id in full"
                )


def read_inspected(path: Path) -> Inspected:
    """The ids in a list or, in a file with a column of labels, those that have a result."""
    try:
        sheet = open_sheet(path)
    except InputError:  # A list of one column is no sheet.
        sheet = None
    if sheet and has_label_column(sheet):
        inspections = read_labels(path, Data())
        ids, gateways = list(inspections.labels), inspections.gateways
        heading = sheet.header[find_labels_layout(sheet, Data())[0]]
    else:
        cells = read_list(path, _ID_HEADING, "id")
        ids, gateways = [from_text(cell) for _, cell in cells], {}
        # Whatever `read_list` passes over above the first id ends with a heading that it knows.
        above = itertools.islice(read_lines(path), cells[0][0] - 1 if cells else None)
        is_headed = any(map(str.strip, above))
        if not (is_headed or ids):
            raise InputError(f"{path} is empty: if no household has been inspected, leave out --inspected")
        heading = "id" if is_headed else ids[0]
    if plain(heading) in {*map(plain, _COLUMNS), "label"} - {"id"}:
        raise InputError(f"{path} has no column of ids, only {heading!r}: add one, under the heading `id`")
    for typed in filter(has_lost_digits, ids):
        raise InputError(
            f"the id {typed!r} in {path} has lost digits, as a spreadsheet took it for a number: "
            "write the ids in full, in a column that is formatted as text"
        )
    return Inspected(path, TypedIds(ids), gateways, not ids or is_heading(heading, "id", "supply_point"))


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
