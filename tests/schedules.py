"""A study under a seeded schedule of faults, and an audit of all that was sent and stored in it."""

import random
from collections import Counter, defaultdict
from dataclasses import replace
from unittest import mock

import networkx
import numpy as np

from tests.studies import OpenStudy, some_examples
from wattveil_accounting.gaussian import mu_for
from wattveil_accounting.ledger import cost
from wattveil_edge.tasks.theft.task import Theft
from wattveil_protocol import codec
from wattveil_protocol.machine import SERVER, Publish, device_of
from wattveil_protocol.mechanism import size_sum
from wattveil_protocol.messages import Offer, Plan, Revealed, Roster, Survivors, Upload
from wattveil_protocol.randomness import Stream
from wattveil_protocol.secure_sum.pairwise.device_half import DeviceHalf
from wattveil_protocol.secure_sum.pairwise.server_half import ServerHalf
from wattveil_protocol.transport.frames import cut, read_label
from wattveil_server.engine.planner import Planner
from wattveil_server.engine.state import SurvivorsFixed
from wattveil_server.torch_optimizer import torch_step


def schedule(seed):
    """Settings with each kind of fault either absent, or at a rate of its own."""
    rng = random.Random(seed)

    def sometimes(most):
        return rng.choice([0.0, rng.uniform(0, most), rng.uniform(0, most)])

    slow = {"faults.up_bits_per_s": rng.uniform(5e3, 6e4), "faults.down_bits_per_s": rng.uniform(1e4, 3e4)}
    return {
        "seed": seed,
        "model.hidden": [4],
        "training.rounds": 3,
        "privacy.unit": rng.choice(["household", "device"]),
        "privacy.noise": rng.choice(["distributed", "distributed", "local", "central"]),
        "gate.rule": rng.choice(["off", "majority"]),
        "link.chunk_bytes": rng.choice([1000, 60_000]),
        "secure_sum.dropout_rate": 0.2,
        "faults.loss_rate": sometimes(0.2),
        "faults.repeat_rate": sometimes(0.5),
        "faults.delay_s": sometimes(5),
        "faults.partition_rate": sometimes(0.1),
        "faults.power_cut_rate": sometimes(0.15),
        "faults.outage_s": rng.choice([0.5, 5, 40]),
        **rng.choice([{}, slow]),
        "link.weight_bits": rng.choice([8, 32]),
    }


def large_fleet(seed):
    """Every tenth schedule has a fleet large enough for a sparse graph, and milder faults of other kinds."""
    if seed % 10 != 9:
        return {}
    rare = {f"faults.{name}_rate": 0.002 * (seed % 20 == 19) for name in ("partition", "power_cut")}
    return {
        **rare,
        "training.rounds": 1,
        "gate.rule": "off",
        "link.chunk_bytes": 60_000,
        "faults.loss_rate": 0.01,
    }


def spying(cls, method, seen):
    """Appends the object, the arguments and the result of each call."""
    real = getattr(cls, method)

    def spy(self, *arguments):
        result = real(self, *arguments)
        # A caller may go on to change an array in place.
        seen.append((self, arguments, result.copy() if isinstance(result, np.ndarray) else result))
        return result

    return mock.patch.object(cls, method, spy)


class Scheduled:
    """Noise and keys follow from the seed and the round's number, so a number used twice repeats them."""

    def __init__(self, seed):
        self._splits = bool(large := large_fleet(seed))
        rows = [some_examples(20, number) for number in range((64 if large else 6) + seed % 3)]
        self.study = study = OpenStudy(schedule(seed) | large, rows)
        self.cut_off, self.server_noise = set(), []
        self.halves, self.hidden, self.unmasked, self.normals = [], [], [], []
        self._asked_again = set()
        with (
            spying(DeviceHalf, "__init__", self.halves),
            spying(DeviceHalf, "hide", self.hidden),
            spying(ServerHalf, "unmask", self.unmasked),
            spying(ServerHalf, "add_noise", self.server_noise),
            spying(Stream, "normal", self.normals),
        ):
            study.run(self._route, until=lambda: study.link.now > 1e6, deliver=True)
        self.rounds = {row.number: row for row in study.record.rounds()}
        self.sent = {name: self._messages(f"/from/{name}", name) for name in study.contributors}
        self.plans = {number: plan for number, plan in self._messages("/all", "gw0") if type(plan) is Plan}

    def _route(self, sender, receiver, message, now):
        """Once a device has revealed its shares, a lying server tries other lists of survivors on it."""
        study, label = self.study, read_label(message.payload)
        if label.kind is Revealed and (sender, label.number) not in self._asked_again:
            self._asked_again.add((sender, label.number))
            channel, topic = study.channel(sender, at_server=True), study.fleet.study.topics.to_device(sender)
            for seat in range(2):
                (frame,) = cut(Survivors((seat,)), label.study, label.number, channel, 1000)
                study.link.publish(SERVER, Publish(topic, frame))
        if self._splits and label.kind is Roster:
            self._aim_at(receiver, label.number, message.payload)
        if (sender, label.number) in self.cut_off and label.kind is Upload:
            return ()
        return study.fleet.route(sender, receiver, message, now)

    def _aim_at(self, name, number, payload):
        """A broker that knows the seats cuts off two runs of them, as long as the round tolerates."""
        roster = codec.decode(self.study.channel(name, at_server=False).open(payload).chunk, Roster)
        tolerated = size_sum(roster.devices, self.study.settings).dropouts
        run = min(len(roster.neighbours), tolerated) // 2
        if roster.seat < run or 0 <= roster.seat - roster.devices // 2 < run:
            self.cut_off.add((name, number))

    def _messages(self, suffix, name):
        """Every different message on a topic. One that a power cut left unfinished is its kind alone."""
        channel, parts, found = self.study.channel(name, at_server="from" in suffix), defaultdict(dict), []
        for topic, payload in dict.fromkeys(self.study.published):
            if topic.endswith(suffix) and (suffix == "/all" or device_of(topic) == name):
                frame = channel.open(payload)
                chunks = parts[frame.label]
                chunks[frame.index] = frame.chunk
                if len(chunks) == frame.count:
                    body = b"".join(chunk for _, chunk in sorted(parts.pop(frame.label).items()))
                    found.append((frame.label.number, codec.decode(body, frame.label.kind)))
        return found + [(label.number, label.kind) for label in parts]

    def faults(self):
        checks = {
            "a round was lost or applied twice": self._each_round_counts_once,
            "a sum is wrong": self._sums_are_exact,
            "a release is missing from a ledger": self._ledgers_are_whole,
            "noise or a key was used twice": self._nothing_is_reused,
            "colluders could split a sum": self._sums_are_whole,
            "both secrets were revealed": self._one_secret_each,
        }
        return [fault for fault, holds in checks.items() if not holds()]

    def _completed(self):
        return [number for number, row in self.rounds.items() if row.completed and row.charged]

    def _each_round_counts_once(self):
        """Replays the completed rounds' sums. Every plan, and the stored state, must be on that path."""
        study, completed = self.study, self._completed()
        if not self.plans:
            return not completed
        planner = Planner(study.settings, Theft(), torch_step)
        state = planner.first_state(next(iter(self.plans.values())).model.schema)
        sums = [half._context for half, _, steps in self.unmasked if steps is not None]
        charged = [number for context in sums if self.plans[number := number_in(context)].charged]
        released = dict(zip(charged, study.planner.absorbed, strict=False))
        for number, plan in sorted(self.plans.items()):
            exact = replace(plan, model=state.model)
            if codec.encode(plan.model) != codec.encode(codec.decode(codec.encode(exact), Plan).model):
                return False
            if number in completed:
                state, _ = planner.absorb(state, exact, released[number][1])
        return not completed or codec.encode(study.record.state()) == codec.encode(state)

    def _sums_are_exact(self):
        owners = {m.keys: name for name, sent in self.sent.items() for _, m in sent if type(m) is Offer}
        terms = {(number_in(half._context), owners[half.public]): args[1] for half, args, _ in self.hidden}
        lists = {entry.number: entry.survivors for entry in self.study.entries(SurvivorsFixed)}
        sums = {number_in(half._context): steps for half, _, steps in self.unmasked}
        noise = {number_in(half._context): steps for half, (steps,), _ in self.server_noise}
        return set(self._completed()) <= sums.keys() and all(
            np.array_equal(steps, sum((terms[number, name] for name in lists[number]), noise.get(number, 0)))
            for number, steps in sums.items()
        )

    def _sums_are_whole(self):
        """The survivors' pair masks must join them all, whichever of them collude."""
        owners = {m.keys: name for name, sent in self.sent.items() for _, m in sent if type(m) is Offer}
        graphs, colluders = defaultdict(networkx.Graph), {}
        for half, _, _ in self.hidden:
            number, name = number_in(half._context), owners[half.public]
            graphs[number].add_edges_from((name, owners[keys]) for keys in half._publics.values())
            colluders[number] = half._sizing.colluders
        return all(
            networkx.node_connectivity(graphs[each.number].subgraph(each.survivors).copy())
            > colluders[each.number]
            for each in self.study.entries(SurvivorsFixed)
            if each.number in graphs
        )

    def _ledgers_are_whole(self):
        privacy = self.study.settings.privacy
        cap, recorded = mu_for(privacy.epsilon, privacy.delta) ** 2, Counter()
        for number, plan in self.plans.items():
            due, row = list(plan.releases(self.study.settings)) * plan.charged, self.rounds.get(number)
            if row is None or (row.releases, row.cohort) != (due, list(plan.cohort)):
                return False
            recorded.update(dict.fromkeys(plan.cohort, cost(due)))
        for name, sent in self.sent.items():
            stored = [
                (c.number, each) for c in self.study.fleet.stores[name].charges() for each in c.releases
            ]
            for number, message in sent:
                due = ()
                if Upload in (message, type(message)) and self.plans[number].charged:
                    due = self.plans[number].sum_releases(privacy.noise)
                elif type(message) is Offer and message.diagnostics:
                    due = [self.plans[number].gate.release()]
                if not {(number, release) for release in due} <= set(stored):
                    return False
            if max(cost(release for _, release in stored), recorded[name]) > cap:
                return False
        return True

    def _nothing_is_reused(self):
        keys = [key for half, _, _ in self.halves for key in (half.public.sealing, half.public.pairing)]
        drawn = [*keys, *(values[:2].tobytes() for _, _, values in self.normals)]
        drawn += [id(half) for half, _, _ in self.hidden]
        return len(set(drawn)) == len(drawn)

    def _one_secret_each(self):
        shares = defaultdict(set)
        for name, sent in self.sent.items():
            for number, message in sent:
                for neighbour, share in enumerate(message.shares if type(message) is Revealed else ()):
                    shares[name, number, neighbour].add(share)
        return all(len(each - {b""}) <= 1 for each in shares.values())


def number_in(context):
    return int.from_bytes(context[-4:])
