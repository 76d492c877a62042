"""Running a round that is written as a script: ask the gateways, wait until a deadline, and go on."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from wattveil_protocol.errors import PeerError
from wattveil_protocol.machine import Effect, Entry, Publish
from wattveil_protocol.messages import Message, Plan, Refusal
from wattveil_protocol.transport.frames import Label
from wattveil_server.fleet.members import Fleet
from wattveil_server.fleet.turns import Turns
from wattveil_server.study.driver import Driver
from wattveil_server.study.release import AbortError, ImpossibleSumError
from wattveil_server.study.rounds.base import ReleasedSum
from wattveil_server.study.state import Attendance, SumCharged, SurvivorsFixed


@dataclass(frozen=True)
class Ask:
    """A step that sends each gateway what `request` makes for it, or one plan for all.

    Each answer goes to `take`, and the script is sent the names of those whose answers were taken.
    """

    names: Sequence[str]
    request: Callable[[str], Message] | Plan
    answer: type[Message]
    take: Callable[[str, Any], None]


@dataclass(frozen=True)
class Tell:
    """A step that sends a message, and waits for no answer."""

    names: Sequence[str]
    message: Message


Script: TypeAlias = Generator[Ask | Tell | Entry, list[str], ReleasedSum]


class ScriptedRound(Protocol):
    """A round that is written as a script."""

    number: int
    plan: Plan
    attendance: Attendance

    def script(self) -> Script: ...


class ScriptDriver(Driver):
    """The runner of one round's script. It calls `charge` with those whom the script charges for the sum."""

    def __init__(self, round_: ScriptedRound, fleet: Fleet, charge: Callable[[Sequence[str]], None]) -> None:
        super().__init__(round_.number, round_.plan)
        self.attendance, self._script = round_.attendance, round_.script()
        self._fleet, self._channels, self._charge = fleet, fleet.channels, charge
        self._plan_label = Label(fleet.study.id, round_.number, Plan)
        # The step in progress: when each gateway was asked, and who has answered.
        self._ask: Ask | None = None
        self._awaited: dict[str, float] = {}
        self._answered: list[str] = []
        self._turns, self._deadline = Turns(0), 0.0

    def wants(self, name: str, label: Label) -> bool:
        ask = self._ask
        return ask is not None and name in self._awaited and label.answers(self._plan_label, ask.answer)

    def take(self, name: str, message: Message, now: float) -> Sequence[Effect]:
        self.attendance.answer_s.setdefault(name, []).append(round(now - self._awaited[name], 3))
        self._stop_waiting(name)
        if isinstance(message, Refusal):
            self.note_refusal(name, message.reason)
        elif self._ask:
            try:
                self._ask.take(name, message)
                self._answered.append(name)
            except PeerError as error:
                self.note_refusal(name, error)
        return []

    def greet(self, name: str, done_with: int, now: float) -> Sequence[Effect]:
        if done_with >= self.number and name in self._awaited:
            self._give_up_on([name])  # It has restarted, and lost this round's keys.
        return []

    def asked_before(self, time: float) -> list[str]:
        return [name for name, asked_at in self._awaited.items() if asked_at < time]

    def next_wake(self) -> float | None:
        return self._turns.next_wake() if self._turns.has_waiting else self._deadline

    def wake(self, now: float) -> Sequence[Effect]:
        if now >= self._deadline and not self._turns.has_waiting:
            self._give_up_on(list(self._awaited))
        return []

    def advance(self, now: float) -> list[Effect]:
        effects: list[Effect] = []
        while self.outcome is None:
            if self._turns.has_waiting:
                effects += self._ask_more(now)
            # Nobody waits for a gateway that floods: the server is not listening to it.
            if muted := [name for name in self._fleet.guard.muted_until if name in self._awaited]:
                self._give_up_on(muted)
            elif self._awaited:
                break
            else:
                effects += self._next_step(now)
        return effects

    def _next_step(self, now: float) -> Sequence[Effect]:
        finished, self._ask = self._ask, None
        try:
            step = self._script.send(sorted(self._answered)) if finished else next(self._script)
        except StopIteration as stop:
            self.outcome = stop.value
            return []
        except (AbortError, ImpossibleSumError) as error:
            self.outcome = error
            return []
        if isinstance(step, Ask):
            return self._begin(step, now)
        if isinstance(step, Tell):
            return [
                each for name in step.names for each in self._channels.post(name, step.message, self.number)
            ]
        if isinstance(step, SumCharged):
            self._charge(step.names)
            self.has_cost = True
        elif isinstance(step, SurvivorsFixed):
            self.survivors = step.survivors
        return [step]

    def _begin(self, ask: Ask, now: float) -> list[Publish]:
        settings = self._fleet.study.settings
        self._ask, self._answered, self._deadline = ask, [], now + settings.rounds.deadline_s
        if callable(ask.request):
            self._turns = Turns(settings.link.uploads_at_once, ask.names)
            return []
        framed = self._channels.sign(ask.request, self.number)
        for name in ask.names:
            self._awaited[name] = now
            self._channels.follow(name, framed, now, self._deadline)
        return self._channels.publish(framed)

    def _ask_more(self, now: float) -> list[Publish]:
        """Asks those whose turn has come. The deadline counts from the last of them."""
        sent: list[Publish] = []
        if self._ask and callable(request := self._ask.request):
            for name in self._turns.begin(now):
                self._awaited[name], self._deadline = now, now + self._fleet.study.settings.rounds.deadline_s
                framed = self._channels.frame_for(name, request(name), self.number)
                sent += self._channels.send(name, framed, now, self._deadline)
        return sent

    def _stop_waiting(self, name: str) -> None:
        del self._awaited[name]
        self._turns.remove(name)
        self._channels.settle([name])

    def _give_up_on(self, names: Sequence[str]) -> None:
        for name in names:
            self._stop_waiting(name)
        self.attendance.silent.extend(names)
