"""The households that were inspected already, and so are left off a worklist."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wattveil_edge.readings.formats import open_table
from wattveil_edge.readings.labels import LabelsTable, check_id_heading, gateway_of
from wattveil_edge.readings.lists import read_list
from wattveil_edge.readings.source import Source
from wattveil_edge.readings.tables.ids import TypedIds, has_lost_digits
from wattveil_edge.readings.tables.output import from_text
from wattveil_edge.readings.tables.vocabulary import is_heading
from wattveil_protocol.errors import InputError
from wattveil_protocol.fleet_messages import Candidate

_ID_HEADING = re.compile(
    r"(id)|(cons[ _]?no|mpan|mprn|nmi|lclid"
    r"|(?:household|customer|consumer|meter|account)[ _-]?(?:id|no|number)?)"
    r"|((?:user|client)[ _-]?(?:id|no|number)?)",
    re.IGNORECASE,
)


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
    heading, rows = _inspected_rows(path)
    ids, by_gateway = [typed for _, typed in rows], defaultdict[str, list[str]](list)
    for name, typed in rows:
        by_gateway[name].append(typed)
    check_id_heading(path, heading)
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


def _inspected_rows(path: Path) -> tuple[str, list[tuple[str, str]]]:
    """The heading of the ids, or else the first of them, and each row's gateway and id."""
    gateways: dict[int, str] = {}
    with contextlib.ExitStack() as stack:
        try:
            table = stack.enter_context(open_table(Source(path)))
        except InputError:  # A list of one column is no table.
            table = None
        if table and any(is_heading(name, "label") for name in table.header):
            file = LabelsTable(table)
            return file.id_heading, [(row.gateway, row.household) for row in file.inspections()]
        if table and "device" in map(str.lower, table.header):
            gateways = {line: gateway_of(table.header, cells) for line, cells in table.rows()}
    listed = read_list(path, _ID_HEADING, "id")
    rows = [(gateways.get(line, ""), from_text(cell)) for line, cell in listed.values]
    if not (listed.is_headed or rows):
        raise InputError(f"{path} is empty: if no household has been inspected, leave out --inspected")
    return "id" if listed.is_headed else rows[0][1], rows
