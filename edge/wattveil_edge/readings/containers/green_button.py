"""Green Button XML: an Atom feed of NAESB's ESPI resources, which links join."""

import calendar
import contextlib
import functools
import html
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from wattveil_edge.readings.containers import Opener, as_csv, faulty_row
from wattveil_protocol.errors import InputError

_EPOCH = datetime(1970, 1, 1)
# ESPI's codes for watt-hours, for energy that is delivered or net, and for the energy of an interval.
_WH, _IMPORTED, _OF_INTERVAL = 72, (1, 4), 4
_NO_RULE = 0xFFFFFFFF
# An entry is held whole. A year of quarter-hours takes about 9 MB, and lies six elements deep.
_MAX_ENTRY_BYTES, _MAX_DEPTH, _MAX_RESOURCES = 32_000_000, 32, 20_000
_DESCRIPTIONS = ("UsagePoint", "MeterReading", "ReadingType", "LocalTimeParameters")
_HEADER = ("id", "timestamp", "kWh")
# The head is all that stands before the first entry. It is parsed again with each, for its namespaces.
_MAX_HEAD_BYTES = _PIECE_BYTES = 1 << 16
_PREFIX = rb"(?:[\w.-]{1,40}:)?"
_ENTRY_START = re.compile(rb"<%bentry[\s>]" % _PREFIX)
_WHOLE_ENTRY = re.compile(rb".*</%bentry\s*>" % _PREFIX, re.DOTALL)
# An entry whose first tag is garbled follows the end of the one before it, and still has its links.
_GARBLED_ENTRY = re.compile(rb"(.*?</%bentry\s*>)(.*<%blink\s.*)" % (_PREFIX, _PREFIX), re.DOTALL)
_FEED_END = re.compile(rb"</%bfeed\s*>.*" % _PREFIX, re.DOTALL)
_ODD_VALUE = re.compile(rb"(<(%bvalue)>)(?![-+.\w\s]*</\2>).{0,200}?(</\2>)" % _PREFIX, re.DOTALL)
_KIND = re.compile(rf"<(?:[\w.-]+:)?({'|'.join(_DESCRIPTIONS)}|IntervalBlock)\b")


@dataclass(frozen=True)
class _Resource:
    """An entry's kind, the addresses that it has and that it links to, and the texts of its fields.

    An entry that is not well formed has no `fields`.
    """

    kind: str
    own: str
    up: str
    related: frozenset[str]
    fields: dict[str, str] | None

    def number(self, name: str, default: int, base: int = 10) -> int:
        if self.fields is None:
            raise ValueError(f"its {self.kind} is not well formed")
        return int(self.fields[name], base) if self.fields.get(name) else default

    def is_linked_from(self, other: "_Resource") -> bool:
        return bool(other.related & {self.own, self.up}) or self.own.startswith(f"{other.own}/")


def convert(path: Path, opener: Opener, tolerant: bool) -> Iterator[str]:
    """The imported energy of each interval, stamped by the feed's own local time."""
    try:
        yield from as_csv(_HEADER, _rows(path, opener, tolerant))
    except (ElementTree.ParseError, ValueError, LookupError, ArithmeticError) as error:
        raise InputError(f"{path} is not valid Green Button XML: {str(error)[:200]}") from None


class _Parser:
    """An XML parser that refuses deep nesting. `open` holds the elements that have not ended yet."""

    def __init__(self) -> None:
        self.open: list[ElementTree.Element] = []
        self.events: Any = ElementTree.XMLPullParser(("start", "end"))

    def feed(self, text: bytes) -> ElementTree.Element | None:
        """Takes more of the document, and returns the last element that ended in it."""
        ended = None
        for at in range(0, len(text), _PIECE_BYTES):
            self.events.feed(text[at : at + _PIECE_BYTES])
            for event, element in self.events.read_events():
                if event == "end":
                    ended = self.open.pop()
                elif len(self.open) < _MAX_DEPTH:
                    self.open.append(element)
                else:
                    raise ValueError(f"it is over {_MAX_DEPTH} elements deep")
        return ended


def _segments(file: IO[bytes]) -> Iterator[bytes]:
    """The file, cut before each entry. Of a segment that is too long, the middle is missing."""
    held = bytearray()
    while piece := file.read(_PIECE_BYTES):
        searched = max(len(held) - 64, 0)
        held += piece
        while match := _ENTRY_START.search(held, max(searched, 1)):
            yield bytes(held[: match.start()])
            del held[: match.start()]
            searched = 0
        del held[_MAX_ENTRY_BYTES:-_PIECE_BYTES]
    yield bytes(held)


def _entries(path: Path, opener: Opener, tolerant: bool) -> Iterator[tuple[_Resource, ElementTree.Element]]:
    """The feed's entries. Each is parsed by itself, so that no household's text can spoil another's."""
    with opener(path, "rb") as file:
        segments, feed = _segments(file), _Parser()
        if b"<!DOCTYPE" in (head := next(segments)):  # Its entities could expand to any size.
            raise ValueError("it has a DOCTYPE")
        if len(head) > _MAX_HEAD_BYTES:
            raise ValueError(f"it has no entry in its first {_MAX_HEAD_BYTES:,} bytes")
        feed.feed(between := head)
        segment, is_comment = b"", False
        for segment in segments:
            if (opened := between.rfind(b"<!--")) != (closed := between.rfind(b"-->")):
                is_comment = opened > closed
            if is_comment:
                head = head.rpartition(b"<!--")[0] if between is head else head
                between = segment
            else:
                end = whole.end() if (whole := _WHOLE_ENTRY.match(segment)) else len(segment)
                texts = two.groups() if (two := _GARBLED_ENTRY.match(segment, 0, end)) else (segment[:end],)
                yield from (_entry(head, text, tolerant) for text in texts)
                between = b"<entry/>" + segment[end:]
            if not tolerant:
                feed.feed(between)
            for element in feed.open:
                element.clear()
        if tolerant:  # What lies between entries is nobody's, so only the feed's end must be sound.
            feed = _Parser()
            feed.feed(head + b"<entry/>" + b"".join(_FEED_END.findall(segment)))
        feed.events.close()


def _entry(head: bytes, text: bytes, tolerant: bool) -> tuple[_Resource, ElementTree.Element]:
    """If `tolerant`, a value that breaks the XML is only a bad value. Other damage costs the entry."""
    try:
        return _parsed(head, text)
    except (ElementTree.ParseError, ValueError):
        if not tolerant:
            raise
    with contextlib.suppress(ElementTree.ParseError, ValueError):
        return _parsed(head, _ODD_VALUE.sub(rb"\1?\3", text))
    # Its links still say whose it is, or its readings could pass for another household's.
    start = text[:_PIECE_BYTES].decode(errors="replace")
    links = [
        {name: html.unescape(value) for name, _, value in re.findall(r"""\b(rel|href)=(["'])(.*?)\2""", tag)}
        for tag in re.findall(r"<(?:[\w.-]+:)?link\s[^<>]*", start)
    ]
    kind = match[1] if (match := _KIND.search(start)) else ""
    return _resource(kind, links, None), ElementTree.Element("entry")


def _parsed(head: bytes, text: bytes) -> tuple[_Resource, ElementTree.Element]:
    if len(text) > _MAX_ENTRY_BYTES:
        raise ValueError(f"an entry has over {_MAX_ENTRY_BYTES:,} bytes. Export a shorter period")
    parser = _Parser()
    parser.feed(head)
    if (entry := parser.feed(text)) is None or _name(entry) != "entry":
        raise ValueError("an entry does not end")
    body = next(entry.iterfind("{*}content/*"), entry)
    fields = {_name(each): (each.text or "").strip() for each in body}
    return _resource(_name(body), [link.attrib for link in entry.findall("{*}link")], fields), entry


def _name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _resource(kind: str, links: list[dict[str, str]], fields: dict[str, str] | None) -> _Resource:
    targets = [(link.get("rel"), link.get("href", "").rstrip("/")) for link in links]
    related = frozenset(to for rel, to in targets if rel == "related")
    return _Resource(kind, dict(targets).get("self", ""), dict(targets).get("up", ""), related, fields)


@functools.lru_cache(maxsize=1)
def _resources(path: Path, opener: Opener, tolerant: bool, changed: tuple[int, int]) -> list[_Resource]:
    """A block may come before what describes it. The file is opened several times, so this is kept."""
    described = (each for each, _ in _entries(path, opener, tolerant) if each.kind in _DESCRIPTIONS)
    if len(found := list(itertools.islice(described, _MAX_RESOURCES + 1))) > _MAX_RESOURCES:
        raise ValueError(f"it describes over {_MAX_RESOURCES:,} meters and kinds of reading. Split it")
    return found


def _find(
    known: list[_Resource],
    kind: str,
    *,
    parent_of: _Resource | None = None,
    child_of: _Resource | None = None,
) -> _Resource:
    """The linked resource or, in a feed with no links, the only one of its kind."""
    alike = [each for each in known if each.kind == kind]
    linked = [
        each
        for each in alike
        if (parent_of and parent_of.is_linked_from(each)) or (child_of and each.own in child_of.related)
    ]
    if len(found := linked or alike) > 1:
        raise ValueError(f"its links do not say which {kind} a block belongs to")
    return found[0] if found else _Resource(kind, "", "", frozenset(), {})


def _rows(path: Path, opener: Opener, tolerant: bool) -> Iterator[Sequence[object]]:
    found, has_rows = path.stat(), False
    known = _resources(path, opener, tolerant, (found.st_mtime_ns, found.st_size))
    for block, entry in _entries(path, opener, tolerant):
        if block.kind != "IntervalBlock":
            continue
        name = ""
        try:
            reading = _find(known, "MeterReading", parent_of=block)
            point = _find(known, "UsagePoint", parent_of=reading)
            name = point.own.rpartition("/")[2] or path.name.split(".")[0]
            kind = _find(known, "ReadingType", child_of=reading)
            is_energy = (kind.number("uom", _WH), kind.number("accumulationBehaviour", _OF_INTERVAL))
            if is_energy != (_WH, _OF_INTERVAL) or kind.number("flowDirection", 1) not in _IMPORTED:
                continue
            clock = _find(known, "LocalTimeParameters", child_of=point)
            factor = 10.0 ** (kind.number("powerOfTenMultiplier", 0) - 3)
            if block.fields is None:
                raise ValueError("a block is not well formed")
            for each in entry.iterfind(".//{*}IntervalReading"):
                has_rows = True
                yield _row(name, each, clock, factor, tolerant)
        except (ValueError, ArithmeticError):
            if not tolerant:
                raise
            yield faulty_row(name, "", "invalid Green Button block", len(_HEADER))
    if not has_rows:
        raise InputError(f"{path} holds no Green Button readings of imported energy in watt-hours")


def _row(
    name: str, reading: ElementTree.Element, clock: _Resource, factor: float, tolerant: bool
) -> list[str]:
    stamp = ""
    try:
        stamp = _local(int(reading.findtext("{*}timePeriod/{*}start", "")), clock)
        value = reading.findtext("{*}value")
        return [name, stamp, f"{float(value) * factor:.7f}" if value else ""]
    except (ValueError, ArithmeticError):
        if not tolerant:
            raise
        return faulty_row(name, stamp, "invalid Green Button reading", len(_HEADER))


def _local(unix_s: int, clock: _Resource) -> str:
    offset_s, shift_s = clock.number("tzOffset", 0), clock.number("dstOffset", 0)
    standard = _EPOCH + timedelta(seconds=unix_s + offset_s)
    rules = [clock.number(name, _NO_RULE, 16) for name in ("dstStartRule", "dstEndRule")]
    if shift_s and all(0 < rule < _NO_RULE for rule in rules):
        start, end = (_change(rule, standard.year) for rule in rules)
        end -= timedelta(seconds=shift_s)
        # South of the equator, summer spans the new year.
        offset_s += shift_s * (start <= standard < end if start < end else not end <= standard < start)
    return (
        (_EPOCH + timedelta(seconds=unix_s + offset_s))
        .replace(tzinfo=timezone(timedelta(seconds=offset_s)))
        .isoformat()
    )


@functools.lru_cache
def _change(rule: int, year: int) -> datetime:
    """When the clocks change.

    From its low bits up, a rule has seconds, hour, weekday, day, operator, month.
    """
    seconds, hour, weekday, day, operator, month = (
        rule >> first & (1 << bits) - 1
        for first, bits in ((0, 12), (12, 5), (17, 3), (20, 5), (25, 3), (28, 4))
    )
    if operator:
        days = range(day if operator == 1 else 1, calendar.monthrange(year, month)[1] + 1)
        fitting = [each for each in days if calendar.weekday(year, month, each) + 1 == weekday] or [0]
        day = fitting[min(max(operator - 2, 0), len(fitting) - 1)]
    return datetime(year, month, day) + timedelta(hours=hour, seconds=seconds)
