"""The theft task's predictions."""

import functools
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeAlias

import msgpack
import numpy as np

from wattveil_edge.readings.tables.output import as_text, write_csv
from wattveil_protocol.arrays import Doubles, Flags

# Ids, scores, flags, and any further columns of text.
ScoredBatch: TypeAlias = tuple[list[str], Doubles, Flags, dict[str, list[str]]]
_HELD_BYTES = 500_000


class Scores:
    """Households' scores and flags.

    A score lies between 0 and 1. It ranks households, and is not a calibrated probability.

    They wait in a temporary file, so that to write any number of them takes no more memory.
    """

    def __init__(self, parts: Iterable[ScoredBatch]) -> None:
        self.warnings: tuple[str, ...] = ()
        self._counts = {"households": 0, "flagged": 0}
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for ids, scores, flags, texts in parts:
            self._file.write(msgpack.packb([ids, scores.tobytes(), flags.tobytes(), texts]))
            self._counts["households"] += len(ids)
            self._counts["flagged"] += int(flags.sum())

    @functools.cached_property
    def ids(self) -> list[str]:
        return [name for ids, *_ in self._parts() for name in ids]

    @functools.cached_property
    def scores(self) -> Doubles:
        return np.concatenate([scores for _, scores, *_ in self._parts()])

    @functools.cached_property
    def flags(self) -> Flags:
        return np.concatenate([flags for _, _, flags, _ in self._parts()])

    def write(self, file: IO[str]) -> None:
        """As CSV: `id,score,flag`, then any reasons, or the class if there are more than two."""
        for at, (ids, scores, flags, texts) in enumerate(self._parts()):
            if at == 0:
                write_csv(file, [("id", "score", "flag", *texts)])
            figures = (f"{score:.6f}" for score in scores)
            more = (map(as_text, each) for each in texts.values())
            write_csv(file, zip(map(as_text, ids), figures, map(int, flags), *more, strict=True))

    def alarms(self) -> dict[str, float]:
        return {self.ids[row]: round(float(self.scores[row]), 6) for row in np.flatnonzero(self.flags)}

    def counts(self) -> dict[str, int]:
        return dict(self._counts)

    def columns(self) -> dict[str, list[Any]]:
        columns = {
            "id": list(self.ids),
            "score": self.scores.tolist(),
            "flag": self.flags.astype(int).tolist(),
        }
        for *_, texts in self._parts():
            for name, cells in texts.items():
                columns.setdefault(name, []).extend(cells)
        return columns

    def _parts(self) -> Iterator[ScoredBatch]:
        self._file.seek(0)
        for ids, scores, flags, texts in msgpack.Unpacker(self._file, read_size=16_384, max_buffer_size=0):
            yield ids, np.frombuffer(scores, np.float64), np.frombuffer(flags, np.bool_), texts
