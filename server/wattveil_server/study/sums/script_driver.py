"""Runs one round's script over the fleet's channels."""

from collections.abc import Callable, Sequence

from wattveil_protocol.errors import PeerError
from wattveil_protocol.machine import Effect, Publish
from wattveil_protocol.messages import Hello, Message, Refusal
from wattveil_protocol.round_kinds import DELIVERY
from wattveil_protocol.transport.frames import Label, cut
from wattveil_server.fleet.members import Fleet, Study
from wattveil_server.study.release import AbortError, ImpossibleSumError
from wattveil_server.study.state import SumCharged, SurvivorsFixed
from wattveil_server.study.sums.base import Driver
from wattveil_server.study.sums.pairwise_round import Ask, Delivery, Round, Tell
from wattveil_server.study.sums.step import Step


class ScriptDriver(Driver):
    """The runner of one round's script. It calls `charge` with those whom the script charges for the sum."""

    def __init__(
        self,
        round_: Round | Delivery,
        study: Study,
        fleet: Fleet,
        charge: Callable[[Sequence[str]], None] = lambda names: None,
    ) -> None:
        plan = round_.plan if isinstance(round_, Round) else None
        super().__init__(round_.number, plan.kind if plan else DELIVERY, plan)
        self.round, self.attendance, self._charge = round_, round_.attendance, charge
        self._study, self._settings, self._topics = study.id, study.settings, study.topics
        self._members, self._signer, self._unheard = fleet.members, fleet.signer, fleet.guard
        self._script = round_.script()
        self._step: Step | None = None

    def wants(self, name: str, label: Label) -> bool:
        step = self._step
        if step is None or (label.study, label.number) != (self._study, self.round.number):
            return False
        return name in step.awaited and label.kind in (step.ask.answer, Refusal)

    def take(self, name: str, message: Message, now: float) -> Sequence[Effect]:
        if self._step is None:
            return []
        taken_s = round(now - self._step.awaited[name], 3)
        self.round.attendance.answer_s.setdefault(name, []).append(taken_s)
        self._step.stop_waiting(name)
        try:
            if isinstance(message, Refusal):
                raise PeerError(message.reason)
            self._step.ask.take(name, message)
            self._step.answered.append(name)
        except PeerError as error:
            self.note_refusal(name, error)
        return []

    def greet(self, name: str, hello: Hello, now: float) -> Sequence[Effect]:
        if hello.done_with >= self.number:
            self.give_up_on(name)  # It has restarted, and lost this round's keys.
        return []

    def give_up_on(self, name: str) -> None:
        if self._step and name in self._step.awaited:
            self._step.stop_waiting(name)
            self.round.attendance.silent.append(name)

    def asked_before(self, time: float) -> list[str]:
        return (
            [name for name, asked_at in self._step.awaited.items() if asked_at < time] if self._step else []
        )

    def look_again(self, name: str, now: float) -> None:
        if self._step:
            self._step.look_again(now)

    def next_wake(self) -> float | None:
        return self._step.next_wake() if self._step else None

    def wake(self, now: float) -> list[Publish]:
        if self._step is None:
            return []
        if self._step.is_over(now):
            for name in list(self._step.awaited):
                self.give_up_on(name)
        return self._step.wake(now)

    def advance(self, now: float) -> list[Effect]:
        """Nobody waits for a device that floods: the server is not listening to it."""
        effects: list[Effect] = []
        while self.outcome is None:
            if self._step:
                effects += self._step.ask_more(now)
                if muted := [name for name in self._unheard.muted_until if name in self._step.awaited]:
                    for name in muted:
                        self.give_up_on(name)
                    continue
                if self._step.awaited:
                    break
            finished, self._step = self._step, None
            try:
                item = self._script.send(sorted(finished.answered)) if finished else next(self._script)
            except StopIteration as stop:
                self.outcome = stop.value
            except (AbortError, ImpossibleSumError) as error:
                self.outcome = error
            else:
                if isinstance(item, Ask):
                    effects += self._begin(item, now)
                elif isinstance(item, Tell):
                    for name in item.names:
                        effects += self._members[name].channel.post(
                            item.message, self._study, self.round.number
                        )
                else:
                    effects.append(item)
                    if isinstance(item, SumCharged):
                        self._charge(item.names)
                        self.has_cost = True
                    elif isinstance(item, SurvivorsFixed):
                        self.survivors = item.survivors
        return effects

    def _begin(self, ask: Ask, now: float) -> list[Publish]:
        number = self.round.number
        self._step = Step(ask, self._study, number, self._members, self._settings, now)
        if callable(ask.request):
            return []
        frames = cut(ask.request, self._study, number, self._signer, self._settings.link.chunk_bytes)
        self._step.follow(Label(self._study, number, type(ask.request)), frames, now)
        return [Publish(self._topics.to_all, frame) for frame in frames]
