"""Asking each gateway for candidates, a page at a time, until it has sent enough that were not inspected.

No gateway is told who was inspected. What it is asked next follows from its own answers alone, so the
requests say nothing of another gateway's households or scores.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from wattveil_protocol.fleet_messages import MAX_WORKLIST, Candidate, WorklistAnswer, WorklistRequest
from wattveil_protocol.machine import Entry

# A gateway scores all its households for each page. So a page has at least this share of the inspected
# households that came before it, which keeps the pages few.
_MIN_PAGE_SHARE = 0.25


@dataclass
class Shortlist:
    """The candidates that a gateway has sent, by id. Its next `request` is None once they are enough."""

    request: WorklistRequest | None
    candidates: dict[str, Candidate] = field(default_factory=dict)
    serial: int | None = None
    pages: int = 0


class Shortlists:
    """The errand that fetches each gateway's part of one worklist.

    Any gateway may supply the whole list, so each is asked until it could fill the `first` request.
    `is_inspected` takes a gateway's name and a household's id.
    """

    answer = WorklistAnswer

    def __init__(self, first: WorklistRequest, is_inspected: Callable[[str, str], bool]) -> None:
        self.by_gateway: dict[str, Shortlist] = {}
        self._first, self._is_inspected = first, is_inspected

    def request_for(self, name: str) -> WorklistRequest | None:
        if name in self.by_gateway:
            return self.by_gateway[name].request
        # Under one salt, households of two gateways that share an id would be picked together.
        salt = hashlib.blake2b(name.encode(), key=self._first.salt, digest_size=len(self._first.salt))
        return replace(self._first, salt=salt.digest())

    def take(self, name: str, request: WorklistRequest, answer: WorklistAnswer) -> list[Entry]:
        shortlist = self.by_gateway.setdefault(name, Shortlist(request))
        for each in answer.candidates[: request.top + request.random]:
            shortlist.candidates[each.id] = replace(each, ticket=request.ticket(each.id))
        has_run_out = len(answer.candidates) < max(request.top, request.random)
        # An honest gateway repeats a household only if its readings change between two pages.
        is_repeating = 2 * len(shortlist.candidates) < max(request.top_end, request.random_end)
        shortlist.serial = answer.serial
        shortlist.request = None if has_run_out or is_repeating else self._next_page(name, request)
        shortlist.pages += 1
        return []

    def _next_page(self, name: str, last: WorklistRequest) -> WorklistRequest | None:
        sent, first = self.by_gateway[name].candidates.values(), self._first
        eligible = {each.id for each in sent if not self._is_inspected(name, each.id)}
        by_score = sorted(sent, key=lambda each: (-each.score, each.id))[: last.top_end]
        by_ticket = sorted(sent, key=lambda each: each.ticket)[: last.random_end]
        best = [each.id for each in by_score if each.id in eligible][: first.top]
        # One of the best may be listed for its score, and is then no random pick.
        picks = eligible.intersection(each.id for each in by_ticket).difference(best)
        top = _page_size(first.top, len(best), last.top_end)
        random = _page_size(first.random, len(picks), last.random_end)
        if not (top or random):
            return None
        return WorklistRequest(top, random, last.salt, last.top_end, last.random_end)


def _page_size(wanted: int, found: int, sent: int) -> int:
    if found >= wanted:
        return 0
    return min(max(wanted - found, int(_MIN_PAGE_SHARE * (sent - found))), MAX_WORKLIST)
