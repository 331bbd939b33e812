"""What calls return, and reading it from replies. Times are seconds on the allocator's clock.

Results may gain fields, so read them by name, and do not make them yourself.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

from ._native import Resources

Json: TypeAlias = dict[str, Any]
Cause: TypeAlias = Literal["guarantee", "priority", "share", "booking"]


# Frozen classes take five times as long to make, which a large round would feel.
@dataclass(slots=True)
class Placement:
    """A task, and what it runs on."""

    framework: str
    role: str
    request: str
    number: int
    agent: str
    resources: Resources
    """Exactly what it gets, with the devices and ports that were picked, apart from fractions."""
    fractions: dict[str, dict[str, float]]
    """The parts of devices that it gets, such as `{"gpu": {"g0": 0.5}}`."""
    part: str | None

    @property
    def name(self) -> str:
        """Its request's name and its number, such as `train.1`."""
        return f"{self.request}.{self.number}"

    def devices(self, name: str) -> list[str]:
        """The devices of a kind such as `gpu` that it gets, whole or in part."""
        whole = self.resources.get(name)
        members = [m for m in whole if isinstance(m, str)] if isinstance(whole, list) else []
        return members + list(self.fractions.get(name, ()))


@dataclass(slots=True, eq=False)
class Task(Placement):
    """A task as it stands. It equals the placement that started it."""

    priority: int
    preemptible: bool
    started: float
    duration: float | None
    stopping: bool
    cause: Cause | None
    """Why a round has told it to stop, if one has."""
    for_framework: str | None
    for_request: str | None
    _line: Json = field(repr=False)

    def __eq__(self, other: object) -> bool:
        names = [each.name for each in fields(Placement)]
        return isinstance(other, Placement) and all(
            getattr(self, name) == getattr(other, name) for name in names
        )


@dataclass(slots=True)
class Eviction:
    """A task to stop and then finish, with why and for whom."""

    framework: str
    name: str
    cause: Cause
    for_framework: str
    for_request: str


@dataclass(slots=True)
class PastEviction(Eviction):
    """A task that a round has told to stop, with where it ran and when that was."""

    role: str
    agent: str
    at: float


@dataclass(slots=True)
class Overdue:
    """A task that has outlasted its duration. It stays charged until it is finished."""

    framework: str
    name: str


@dataclass(slots=True)
class PlacementRound:
    """The tasks to start, and those to stop."""

    number: int
    placements: list[Placement]
    preemptions: list[Eviction]
    overdue: list[Overdue]
    broken_gangs: "list[BrokenGang]"
    """The gangs that cannot be repaired where they are. Each is listed once, to `requeue` whole."""


@dataclass(slots=True)
class Offer:
    """Resources that a framework may use. They count as used until the offer is answered."""

    framework: str
    role: str
    agent: str
    resources: Resources
    round: int | None
    """The round that made it, if it comes from one. Without, an answer is to the oldest offer."""


@dataclass(slots=True)
class InverseOffer:
    """Asks a framework to leave an agent before its maintenance."""

    framework: str
    agent: str


@dataclass(slots=True)
class InverseAnswer:
    """A framework's latest answer to an inverse offer."""

    framework: str
    accepted: bool
    at: float


@dataclass(slots=True)
class OfferRound:
    """New offers, and those that have timed out."""

    number: int
    offers: list[Offer]
    inverse_offers: list[InverseOffer]
    rescinded: list[Offer]


@dataclass(slots=True)
class Holding:
    """What a framework has accepted and not released, in one role on one agent."""

    framework: str
    role: str
    agent: str
    resources: Resources


@dataclass(slots=True)
class BrokenGang:
    """A gang that is left with fewer than its minimum. Its other `tasks` still run."""

    framework: str
    request: str
    minimum: int
    tasks: list[Placement]


@dataclass(slots=True)
class Lost:
    """What went with a removed agent or framework. Its tasks are finished."""

    tasks: list[Placement]
    broken_gangs: list[BrokenGang]
    offers: list[Offer]
    holdings: list[Holding]


@dataclass(slots=True)
class Disruption:
    """What an agent's new total has hit. Its tasks stay charged until you finish them."""

    tasks: list[Placement]
    broken_gangs: list[BrokenGang]


@dataclass(slots=True)
class WaitingRequest:
    """A request that still wants tasks."""

    name: str
    role: str
    priority: int
    wanted: int
    running: int
    since: float
    repair: bool
    """Whether its tasks are those that a running gang has lost."""


@dataclass(slots=True)
class Explanation:
    """Why a request waits. It prints as a sentence."""

    verdict: Literal["fits", "not_now", "never"]
    reasons: list[Json]
    starts_at: float | None
    text: str
    advice: list[Json]
    """Changes that would each let it start or evict now, such as `{"change": "count", "to": 3}`."""

    def __str__(self) -> str:
        return self.text


@dataclass(slots=True)
class Queued:
    """A request that waits, with the cause that binds it."""

    framework: str
    request: str
    role: str
    wanted: int
    since: float
    starts_at: float | None
    cause: str


@dataclass(slots=True)
class Forecast:
    """When a waiting request is expected to start, if durations tell."""

    framework: str
    request: str
    starts_at: float | None


@dataclass(slots=True)
class Agent:
    """What is known of an agent."""

    name: str
    hostname: str
    region: str | None
    zone: str | None
    attributes: str | list[Json]
    taints: list[str]
    active: bool
    total: Resources
    free: Resources
    booked: bool
    maintenance_start: float | None
    maintenance_duration: float | None
    groups: dict[str, list[list[str]]] = field(default_factory=dict)


def _placed(e: Json) -> tuple[str, str, str, int, str, Resources, Json, str | None]:
    number, resources = int(e["task"].rpartition(".")[2]), Resources(e["resources"])
    where = e["agent"], resources, e.get("fractions", {}), e.get("part")
    return e["framework"], e["role"], e["request"], number, *where


def read_placements(entries: list[Json]) -> list[Placement]:
    return [Placement(*_placed(entry)) for entry in entries]


def read_tasks(entries: list[Json]) -> list[Task]:
    return [
        Task(
            *_placed(e),
            priority=e.get("priority", 0),
            preemptible=e.get("preemptible", False),
            started=e["started"],
            duration=e.get("duration"),
            stopping=e.get("stopping", False),
            cause=e.get("cause"),
            for_framework=e.get("for", {}).get("framework"),
            for_request=e.get("for", {}).get("request"),
            _line=e,
        )
        for e in entries
    ]


def read_evictions(entries: list[Json]) -> list[Eviction]:
    return [
        Eviction(e["framework"], e["task"], e["cause"], e["for"]["framework"], e["for"]["request"])
        for e in entries
    ]


def read_offers(entries: list[Json], number: int | None = None) -> list[Offer]:
    return [
        Offer(e["framework"], e["role"], e["agent"], Resources(e["resources"]), number)
        for e in entries
    ]


def read_holdings(entries: list[Json]) -> list[Holding]:
    return [
        Holding(e["framework"], e["role"], e["agent"], Resources(e["resources"])) for e in entries
    ]


def read_requests(entries: list[Json]) -> list[WaitingRequest]:
    return [
        WaitingRequest(
            e["request"],
            e["role"],
            e["priority"],
            e["wanted"],
            e["running"],
            e["since"],
            e.get("repair", False),
        )
        for e in entries
    ]


def read_gangs(entries: list[Json]) -> list[BrokenGang]:
    return [
        BrokenGang(e["framework"], e["request"], e["minimum"], read_placements(e["tasks"]))
        for e in entries
    ]


def read_disruption(hit: Json) -> Disruption:
    tasks, gangs = hit.get("tasks", []), hit.get("broken_gangs", [])
    return Disruption(read_placements(tasks), read_gangs(gangs))


def read_lost(lost: Json) -> Lost:
    hit = read_disruption(lost)
    offers = read_offers(lost.get("offers", []) + lost.get("rescinded", []))
    return Lost(hit.tasks, hit.broken_gangs, offers, read_holdings(lost.get("holdings", [])))


def read_agent(entry: Json) -> Agent:
    known: Json = entry | {"total": Resources(entry["total"]), "free": Resources(entry["free"])}
    return Agent(name=known.pop("agent"), **known)
