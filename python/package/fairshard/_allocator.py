"""The allocator, with the calls about its agents, frameworks, policy and clock."""

from collections.abc import Mapping

from ._offers import Offers
from ._operating import Operating
from ._requests import Requests
from ._results import (
    Agent,
    Disruption,
    Json,
    Lost,
    WaitingRequest,
    read_agent,
    read_disruption,
    read_lost,
    read_requests,
)
from ._tasks import Tasks
from ._values import (
    AttributesLike,
    ConstraintsLike,
    Groups,
    Names,
    Ordering,
    QuantitiesLike,
    ResourcesLike,
    Seconds,
    constraints_form,
    names_form,
    quantities_form,
    resources_form,
)


class Allocator(Requests, Tasks, Offers, Operating):
    """Decides who gets which resources in a cluster.

    It reads no clock: you `advance` its time, and run a round with `place` or `allocate` when you
    choose. The same calls give the same results. Any thread may call it, and calls take turns.
    """

    def add_agent(
        self,
        name: str,
        resources: ResourcesLike,
        *,
        attributes: AttributesLike | None = None,
        taints: Names | None = None,
        groups: Groups | None = None,
        hostname: str | None = None,
        region: str | None = None,
        zone: str | None = None,
    ) -> None:
        """Adds a machine, with resources such as `{"cpus": 64, "gpu": ["g0", "g1"]}`."""
        self._call(
            "add_agent",
            agent=name,
            resources=resources_form(resources),
            attributes=attributes,
            taints=names_form(taints),
            groups=groups,
            hostname=hostname,
            region=region,
            zone=zone,
        )

    def update_agent(
        self,
        name: str,
        resources: ResourcesLike | None = None,
        *,
        attributes: AttributesLike | None = None,
        taints: Names | None = None,
        groups: Groups | None = None,
    ) -> Disruption:
        """Replaces what is given, and returns the tasks that hold something that is gone.

        They stay charged until you `finish` them.
        """
        reply = self._call(
            "update_agent",
            agent=name,
            resources=resources_form(resources),
            attributes=attributes,
            taints=names_form(taints),
            groups=groups,
        )
        return read_disruption(reply.get("disrupted", {}))

    def remove_agent(self, name: str, *, requeue: bool = False) -> Lost:
        """Removes an agent, and says what was lost with it. Its tasks are finished, or requeued."""
        return read_lost(self._call("remove_agent", agent=name, requeue=requeue).get("lost", {}))

    def activate_agent(self, name: str) -> None:
        """Lets a deactivated agent take new work again."""
        self._call("activate_agent", agent=name)

    def deactivate_agent(self, name: str) -> None:
        """Keeps new work off an agent. What runs there stays."""
        self._call("deactivate_agent", agent=name)

    def set_maintenance(
        self, agent: str, start: Seconds | None, duration: Seconds | None = None
    ) -> None:
        """Says when an agent will be unavailable, or with no `start` that it will not."""
        self._call("set_maintenance", agent=agent, start=start, duration=duration)

    def agent(self, name: str) -> Agent:
        """What is known of an agent."""
        return read_agent(self._call("agents", agent=name)["agents"][0])

    def agents(self) -> list[Agent]:
        """All agents, in the order of adding."""
        return [read_agent(entry) for entry in self._call("agents")["agents"]]

    def add_framework(
        self,
        name: str,
        *,
        roles: Names | None = None,
        requests_only: bool = False,
        priority: int = 0,
        tolerates: Names | None = None,
        capabilities: Names | None = None,
        suppressed_roles: Names | None = None,
        min_allocatable: Mapping[str, str] | None = None,
        constraints: Mapping[str, ConstraintsLike] | None = None,
    ) -> None:
        """Adds a team, tenant or job, in roles such as `research/vision`.

        The arguments after `priority` are about offers. With `requests_only` it is offered nothing.
        """
        self._call(
            "add_framework",
            framework=name,
            roles=names_form(roles),
            requests_only=requests_only,
            priority=priority,
            tolerates=names_form(tolerates),
            capabilities=names_form(capabilities),
            suppressed_roles=names_form(suppressed_roles),
            min_allocatable=min_allocatable,
            constraints=_by_role(constraints),
        )

    def update_framework(
        self,
        name: str,
        *,
        roles: Names | None = None,
        requests_only: bool = False,
        priority: int = 0,
        tolerates: Names | None = None,
        capabilities: Names | None = None,
        suppressed_roles: Names | None = None,
        min_allocatable: Mapping[str, str] | None = None,
        constraints: Mapping[str, ConstraintsLike] | None = None,
    ) -> list[WaitingRequest]:
        """Replaces all that was said of a framework. Returns the requests of roles that it left."""
        reply = self._call(
            "update_framework",
            framework=name,
            roles=names_form(roles),
            requests_only=requests_only,
            priority=priority,
            tolerates=names_form(tolerates),
            capabilities=names_form(capabilities),
            suppressed_roles=names_form(suppressed_roles),
            min_allocatable=min_allocatable,
            constraints=_by_role(constraints),
        )
        return read_requests(reply.get("withdrawn", []))

    def remove_framework(self, name: str) -> Lost:
        """Removes a framework with its requests, tasks and offers, and says what was lost."""
        return read_lost(self._call("remove_framework", framework=name).get("lost", {}))

    def activate_framework(self, name: str) -> None:
        """Lets a deactivated framework get placements and offers again."""
        self._call("activate_framework", framework=name)

    def deactivate_framework(self, name: str) -> None:
        """Stops a framework's placements and offers. It keeps what it holds."""
        self._call("deactivate_framework", framework=name)

    def set_quota(
        self,
        role: str,
        *,
        guarantees: QuantitiesLike | None = None,
        limits: QuantitiesLike | None = None,
    ) -> None:
        """Replaces the quota of a role and all beneath it, with amounts such as `{"gpu": 8}`."""
        self._call(
            "set_quota",
            role=role,
            guarantees=quantities_form(guarantees),
            limits=quantities_form(limits),
        )

    def set_weight(self, role: str, weight: float) -> None:
        """Sets a role's weight among its siblings. The default is 1."""
        self._call("set_weight", role=role, weight=weight)

    def set_ordering(self, role: str, ordering: Ordering) -> None:
        """Sets how the frameworks of exactly this role are ordered."""
        self._call("set_ordering", role=role, ordering=ordering)

    def set_min_runtime(self, role: str, seconds: Seconds | None) -> None:
        """Sets how long tasks in and beneath a role are safe from eviction, or takes that back."""
        self._call("set_min_runtime", role=role, seconds=seconds)

    def move_role(self, role: str, to: str) -> None:
        """Moves a role and all beneath it, with its frameworks, work, quota, weight and history."""
        self._call("move_role", role=role, to=to)

    def set_allowlist(self, hostnames: Names | None) -> None:
        """Uses only the agents with these hostnames, or with `None` all again."""
        self._call("set_allowlist", hostnames=names_form(hostnames))

    def advance(self, by: Seconds) -> None:
        """Moves the clock on."""
        self._call("advance", seconds=by)

    def status(self) -> Json:
        """The clock, usage, shares and quota by role and by framework, and running totals."""
        status: Json = self._call("status")["status"]
        return status


def _by_role(constraints: Mapping[str, ConstraintsLike] | None) -> dict[str, object]:
    return {role: constraints_form(groups) for role, groups in (constraints or {}).items()}
