"""Households' ids as a person retypes them, or as a spreadsheet saves them again."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal

_GROUPED = re.compile(r"\d{1,3}([.,'])\d{3}(\1\d{3})*")
_WHOLE = re.compile(r"(\d+)([.,]0+)?")
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?e\+\d\d", re.IGNORECASE)
# Excel keeps this many digits of a number, and puts zeros in the place of the others.
_KEPT_DIGITS = 15


class TypedIds:
    """Ids from a file that people edit, which may be spelt otherwise than in the readings."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.typed, self._by_spelling = list(dict.fromkeys(ids)), defaultdict[str, list[str]](list)
        for typed in self.typed:
            self._by_spelling[_plain_spelling(typed)].append(typed)

    def like(self, household: str) -> list[str]:
        """The typed ids that may stand for this household."""
        spelling = _plain_spelling(household)
        if spelling not in self._by_spelling and spelling.isdecimal():
            spelling = spelling[:_KEPT_DIGITS].ljust(len(spelling), "0")
        return self._by_spelling.get(spelling, [])

    def meanings(self, households: Collection[str]) -> dict[str, list[str]]:
        """The households that each typed id may stand for, if any. An exact id stands only for itself."""
        found = defaultdict[str, list[str]](list)
        for household in households:
            alike = self.like(household)
            others = [typed for typed in alike if typed not in households]
            for typed in [household] if household in alike else others:
                found[typed].append(household)
        return dict(found)


def has_lost_digits(typed: str) -> bool:
    """Whether it is a number that was rounded to scientific notation, such as 1.23457E+11."""
    return bool(_SCIENTIFIC.fullmatch(typed)) and int(_number(typed).as_tuple().exponent) > 0


def _number(scientific: str) -> Decimal:
    return Decimal(scientific.replace(",", "."))


def _plain_spelling(household: str) -> str:
    """An id without its letter case, its spaces, its typography, or the format of a number."""
    text = unicodedata.normalize("NFKC", household).casefold()
    text = "".join(filter(str.isprintable, "".join(text.split())))
    text = re.sub("[\u2010-\u2015\u2212]", "-", re.sub("[\u2018\u2019]", "'", text)).lstrip("'")
    if _SCIENTIFIC.fullmatch(text):
        text = f"{_number(text):f}"
    elif _GROUPED.fullmatch(text):
        text = re.sub(r"\D", "", text)
    whole = _WHOLE.fullmatch(text)
    return (whole[1].lstrip("0") or "0") if whole else text
