"""A device is the last word on its own budget."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from wattveil_accounting.gaussian import mu_for
from wattveil_accounting.ledger import Ledger, OverCapError, Release, cost
from wattveil_protocol.identity import PublicIdentity
from wattveil_protocol.machine import Entry
from wattveil_protocol.messages import MaskedUpload
from wattveil_protocol.secure_sum.pairwise.sizing import count_colluders
from wattveil_protocol.settings.study import Noise, Settings, Unit
from wattveil_protocol.settings.toml_file import fixed_differences

# By protected unit, then the release's unit. Changing one household can carry a device's vector across
# its whole ball, which doubles μ. A household-unit release promises nothing for the device.
_EXCHANGE = {
    "household": {"household": 1.0, "device": 4.0},
    "device": {"household": math.inf, "device": 1.0},
}


@dataclass(frozen=True)
class Cap:
    """The most μ² that all studies of a task may cost one unit."""

    unit: Unit
    mu_squared: float


@dataclass(frozen=True)
class Policy:
    """What the owner allows. `caps` has one for each task, over all studies."""

    caps: Mapping[str, Cap]
    least_cohort: int = 5
    noise: tuple[Noise, ...] = ("distributed", "local")
    in_clear: bool = False
    least_colluders: int = 0
    custodian: PublicIdentity | None = None

    def trusts(self, custodian_key: bytes) -> bool:
        return self.custodian is not None and self.custodian.exchange == custodian_key

    def objection(self, settings: Settings) -> str | None:
        """Why the owner allows no study with these settings."""
        if settings.privacy.noise not in self.noise:
            return f"its policy does not allow the noise mode {settings.privacy.noise}"
        if settings.has_custodian and self.custodian is None:
            return "its policy has pinned no custodian"
        if settings.in_clear and not self.in_clear:
            return "its policy does not allow values to leave in clear, as a paper's preset has them"
        if settings.is_capped and settings.task not in self.caps:
            return f"its policy has no cap for the task {settings.task}"
        return None


@dataclass(frozen=True)
class Joined(Entry):
    """A study's settings when this device first joined it. The device holds the server to them."""

    study: bytes
    settings: Settings


@dataclass(frozen=True)
class Charged(Entry):
    """A ledger entry for what a round cost.

    Stored before anything that it pays for is published. `in_clear` voids any bound.
    """

    study: bytes
    number: int
    task: str
    unit: Unit
    noise: Noise
    releases: tuple[Release, ...]
    in_clear: bool = False

    def fits(self, settings: Settings) -> bool:
        """Whether a study with these settings could have made this charge."""
        promised = (settings.task, settings.privacy.unit, settings.privacy.noise, settings.in_clear)
        return (self.task, self.unit, self.noise, self.in_clear) == promised


@dataclass(frozen=True)
class Refused(Entry):
    """A ledger entry for a refused plan, or for a refused study if `number` is 0."""

    study: bytes
    number: int
    reason: str


@dataclass(frozen=True)
class Uploaded(Entry):
    """A ledger entry for an upload to a custodian's sum, with its charge. A retry repeats these bytes."""

    study: bytes
    number: int
    upload: MaskedUpload
    charge: Charged | None = None


class DeviceBudget:
    """The owner's policy, and what the device has spent and agreed to so far."""

    def __init__(
        self,
        policy: Policy,
        charges: Iterable[Charged] = (),
        joined: Iterable[Joined] = (),
        uploaded: Uploaded | None = None,
    ) -> None:
        self.policy, self.uploaded = policy, uploaded
        self._totals: defaultdict[tuple[str, Unit], float] = defaultdict(float)
        self._by_study: defaultdict[bytes, float] = defaultdict(float)
        self._latest: dict[bytes, Charged] = {}
        self._pinned = {each.study: each.settings for each in joined}
        for charge in charges:
            self.add(charge)

    def spent(self, task: str, unit: Unit) -> float:
        """The μ² that all noised releases so far have cost one such unit."""
        return sum(
            _EXCHANGE[unit][released] * total
            for (of_task, released), total in self._totals.items()
            if of_task == task and total
        )

    def last_round(self, study: bytes) -> int:
        """The latest round of this study that it has paid for, or uploaded to."""
        known = (self._latest.get(study), self.uploaded)
        return max((each.number for each in known if each and each.study == study), default=0)

    def objection_to_study(self, study: bytes, settings: Settings) -> str | None:
        """Why the device may not join. This is asked before any data is read."""
        if reason := self.policy.objection(settings):
            return reason
        if changed := fixed_differences(settings, self._pinned.get(study, settings)):
            return f"{', '.join(changed)} changed after it joined this study"
        # Release 0.1.0 pinned no settings, but its charges show the main ones.
        if study in self._latest and not self._latest[study].fits(settings):
            return "the task, the privacy unit or the noise mode changed after it joined this study"
        return None

    def pin(self, study: bytes, settings: Settings) -> list[Joined]:
        """What to store, if this is the first time that it joins."""
        if study in self._pinned:
            return []
        self._pinned[study] = settings
        return [Joined(study, settings)]

    def objection(
        self, study: bytes, settings: Settings, cohort: int | None, releases: Sequence[Release]
    ) -> str | None:
        """Why the owner's policy, or the study's own promise, forbids these releases.

        `cohort` is how many share its secure sum, if there is one.
        """
        policy, privacy = self.policy, settings.privacy
        if reason := policy.objection(settings):
            return reason
        if cohort is not None and cohort < policy.least_cohort:
            return f"its policy needs a cohort of {policy.least_cohort}, and this one has {cohort}"
        colluders = count_colluders(cohort or 0, settings.secure_sum.collusion_rate)
        if cohort is not None and privacy.noise != "local" and colluders < policy.least_colluders:
            return (
                f"its policy needs a sum that tolerates {policy.least_colluders} colluders, and this one "
                f"tolerates {colluders} (see secure_sum.collusion_rate)"
            )
        if not settings.is_capped:  # The owner has agreed to go without a guarantee.
            return None
        cap = policy.caps[settings.task]
        ledger = Ledger(cap.mu_squared, self.spent(settings.task, cap.unit))
        try:
            ledger.charged(_EXCHANGE[cap.unit][privacy.unit] * cost(releases))
        except OverCapError as error:
            return f"the plan has too little noise for its cap for a {cap.unit}: {error}"
        promised = Ledger(mu_for(privacy.epsilon, privacy.delta) ** 2, self._by_study[study])
        try:
            promised.charged(cost(releases))
        except OverCapError as error:
            return f"the plan has too little noise for the study's own ε of {privacy.epsilon:g}: {error}"
        return None

    def add(self, charge: Charged) -> None:
        self._latest[charge.study] = charge
        if charge.noise != "none":
            self._totals[charge.task, charge.unit] += cost(charge.releases)
            self._by_study[charge.study] += cost(charge.releases)
