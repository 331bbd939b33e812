"""Calls about requests, and the round that places them."""

import json
from collections.abc import Sequence

from ._base import Base
from ._results import (
    Explanation,
    Forecast,
    Overdue,
    Placement,
    PlacementRound,
    WaitingRequest,
    read_evictions,
    read_gangs,
    read_requests,
)
from ._values import (
    ConstraintsLike,
    Names,
    Part,
    ResourcesLike,
    Seconds,
    Strategy,
    constraints_form,
    names_form,
    resources_form,
    topology_form,
)


class Requests(Base):
    def request(
        self,
        framework: str,
        name: str,
        resources: ResourcesLike | None = None,
        *,
        count: int | None = None,
        role: str | None = None,
        gang: bool | None = None,
        min_count: int | None = None,
        parts: Sequence[Part] | None = None,
        priority: int | None = None,
        preemptible: bool | None = None,
        evicts: bool | None = None,
        since: Seconds | None = None,
        duration: Seconds | None = None,
        constraints: ConstraintsLike | None = None,
        prefer: ConstraintsLike | None = None,
        tolerates: Names | None = None,
        required_level: str | None = None,
        preferred_level: str | None = None,
        strategy: Strategy | None = None,
        spread_over: str | Sequence[str] | None = None,
        max_per_agent: int | None = None,
        all_of: Names | None = None,
    ) -> None:
        """Says what a framework wants: `count` tasks that each need `resources`, or `parts`.

        A level, `min_count` or `parts` makes it a gang, whose tasks start together.

        Sending a name again replaces that request, with the count of tasks *still* wanted. To
        change a request without saying its count again, `amend` it.
        """
        self._call(
            "request",
            count=count,
            framework=framework,
            request=name,
            resources=resources_form(resources),
            role=role,
            gang=gang,
            min_count=min_count,
            parts=parts,
            priority=priority,
            preemptible=preemptible,
            evicts=evicts,
            since=since,
            duration=duration,
            constraints=constraints_form(constraints),
            prefer=constraints_form(prefer),
            tolerates=names_form(tolerates),
            topology=topology_form(required_level, preferred_level),
            strategy=strategy,
            spread_over=names_form(spread_over),
            max_per_agent=max_per_agent,
            all_of=names_form(all_of),
        )

    def amend(
        self,
        framework: str,
        name: str,
        resources: ResourcesLike | None = None,
        *,
        role: str | None = None,
        gang: bool | None = None,
        min_count: int | None = None,
        parts: Sequence[Part] | None = None,
        priority: int | None = None,
        preemptible: bool | None = None,
        evicts: bool | None = None,
        since: Seconds | None = None,
        duration: Seconds | None = None,
        constraints: ConstraintsLike | None = None,
        prefer: ConstraintsLike | None = None,
        tolerates: Names | None = None,
        required_level: str | None = None,
        preferred_level: str | None = None,
        strategy: Strategy | None = None,
        spread_over: str | Sequence[str] | None = None,
        max_per_agent: int | None = None,
        all_of: Names | None = None,
    ) -> None:
        """Changes the given fields of a request.

        `priority`, `duration` and `preemptible` also change its tasks that run.
        """
        self._call(
            "amend",
            framework=framework,
            request=name,
            resources=resources_form(resources),
            role=role,
            gang=gang,
            min_count=min_count,
            parts=parts,
            priority=priority,
            preemptible=preemptible,
            evicts=evicts,
            since=since,
            duration=duration,
            constraints=constraints_form(constraints),
            prefer=constraints_form(prefer),
            tolerates=names_form(tolerates),
            topology=topology_form(required_level, preferred_level),
            strategy=strategy,
            spread_over=names_form(spread_over),
            max_per_agent=max_per_agent,
            all_of=names_form(all_of),
        )

    def withdraw(self, framework: str, name: str) -> None:
        """Wants no more tasks of a request. Those that run stay."""
        self._call("withdraw", framework=framework, request=name)

    def place(self) -> PlacementRound:
        """Runs a round: starts the tasks that fit, and names the victims that others need.

        Other Python threads run meanwhile.
        """
        number, placements, more = self._session.place(Placement)
        if more is None:
            return PlacementRound(number, placements, [], [], [])
        rest = json.loads(more)
        overdue = [Overdue(entry["framework"], entry["task"]) for entry in rest.get("overdue", [])]
        victims, broken = rest.get("preemptions", []), rest.get("broken_gangs", [])
        return PlacementRound(
            number, placements, read_evictions(victims), overdue, read_gangs(broken)
        )

    def requests(self, framework: str) -> list[WaitingRequest]:
        """A framework's requests that still want tasks, in the order that they are tried."""
        return read_requests(self._call("requests", framework=framework)["requests"])

    def explain(self, framework: str, request: str | None = None) -> Explanation:
        """Says why a request waits or, without one, why a framework gets no offers."""
        reply = self._call("explain", framework=framework, request=request)
        text, advice = reply["explanation"], reply.get("advice", [])
        return Explanation(reply["verdict"], reply["reasons"], reply.get("starts_at"), text, advice)

    def forecast(
        self,
        framework: str | None = None,
        request: str | None = None,
        *,
        until: Seconds | None = None,
    ) -> list[Forecast]:
        """When each waiting request would start, if tasks ended on time and nothing new came.

        It stops at the time `until`, or as soon as the one `request` of a `framework` has started.
        """
        reply = self._call("forecast", framework=framework, request=request, until=until)
        return [Forecast(**entry) for entry in reply["forecast"]]

    def next_deadline(self) -> float | None:
        """The next time at which a round may have something to do though no call has been made."""
        deadline: float | None = self._call("next_deadline")["next_deadline"]
        return deadline
