"""Runs one round's script over the fleet's channels."""

from collections.abc import Collection, Mapping

from wattveil_protocol.errors import PeerError
from wattveil_protocol.machine import Effect, Publish, Topics
from wattveil_protocol.messages import Message, Refusal
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.transport.frames import Label, Signer, cut
from wattveil_server.engine.fleet import Member
from wattveil_server.engine.release import ImpossibleSumError
from wattveil_server.engine.round import AbortError, Ask, Delivery, Round, Tell
from wattveil_server.engine.rounds.base import ReleasedSum
from wattveil_server.engine.step import Step

_MAX_REASON_CHARACTERS = 300


class RoundDriver:
    """The runner of one round's script. Call `advance` after everything else, until there is an `outcome`."""

    def __init__(
        self,
        round_: Round | Delivery,
        study: bytes,
        members: Mapping[str, Member],
        settings: Settings,
        signer: Signer,
        topics: Topics,
    ) -> None:
        self.round = round_
        self.outcome: ReleasedSum | AbortError | ImpossibleSumError | None = None
        self._study, self._members, self._settings = study, members, settings
        self._signer, self._topics = signer, topics
        self._script = round_.script()
        self._step: Step | None = None

    def wants(self, name: str, label: Label) -> bool:
        step = self._step
        if step is None or (label.study, label.number) != (self._study, self.round.number):
            return False
        return name in step.awaited and label.kind in (step.ask.answer, Refusal)

    def take(self, name: str, message: Message, now: float) -> None:
        """A message that `wants` let through. A device that answers nonsense counts as refusing."""
        if self._step is None:
            return
        taken_s = round(now - self._step.awaited[name], 3)
        self.round.attendance.answer_s.setdefault(name, []).append(taken_s)
        self._step.stop_waiting(name)
        try:
            if isinstance(message, Refusal):
                raise PeerError(message.reason)
            self._step.ask.take(name, message)
            self._step.answered.append(name)
        except PeerError as error:
            reason = "".join(filter(str.isprintable, str(error)))
            self.round.attendance.refused[name] = reason[:_MAX_REASON_CHARACTERS]

    def give_up_on(self, name: str) -> None:
        if self._step and name in self._step.awaited:
            self._step.stop_waiting(name)
            self.round.attendance.silent.append(name)

    def asked_before(self, time: float) -> list[str]:
        """Those that were asked before then, and have yet to answer."""
        return (
            [name for name, asked_at in self._step.awaited.items() if asked_at < time] if self._step else []
        )

    def look_again(self, now: float) -> None:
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

    def advance(self, now: float, unheard: Collection[str]) -> list[Effect]:
        """Nobody waits for the `unheard`: the server is not listening to them."""
        effects: list[Effect] = []
        while self.outcome is None:
            if self._step:
                effects += self._step.ask_more(now)
                if muted := [name for name in unheard if name in self._step.awaited]:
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
        return effects

    def _begin(self, ask: Ask, now: float) -> list[Publish]:
        number = self.round.number
        self._step = Step(ask, self._study, number, self._members, self._settings, now)
        if callable(ask.request):
            return []
        frames = cut(ask.request, self._study, number, self._signer, self._settings.link.chunk_bytes)
        self._step.follow(Label(self._study, number, type(ask.request)), frames, now)
        return [Publish(self._topics.to_all, frame) for frame in frames]
