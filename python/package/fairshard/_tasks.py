"""Calls about tasks that run."""

from collections.abc import Mapping
from typing import TypeAlias, overload

from ._base import Base
from ._results import BrokenGang, Eviction, Overdue, Placement, Task, read_tasks
from ._values import ResourcesLike, Seconds, resources_form, topology_form

AnyTask: TypeAlias = Placement | Eviction | Overdue


class Tasks(Base):
    @overload
    def finish(self, task: AnyTask | BrokenGang, /) -> None: ...

    @overload
    def finish(self, framework: str, task: str, /) -> None: ...

    @overload
    def finish(self, framework: str, /, *, request: str) -> None: ...

    def finish(
        self,
        what: AnyTask | BrokenGang | str,
        task: str | None = None,
        /,
        *,
        request: str | None = None,
    ) -> None:
        """Ends a task, and frees what it ran on. Give the task, or its framework and its name.

        With `request`, or a gang, it ends all of the request's tasks and withdraws the rest.
        """
        self._call("finish", **_named(what, task, request))

    @overload
    def requeue(self, task: AnyTask | BrokenGang, /) -> None: ...

    @overload
    def requeue(self, framework: str, task: str, /) -> None: ...

    @overload
    def requeue(self, framework: str, /, *, request: str) -> None: ...

    def requeue(
        self,
        what: AnyTask | BrokenGang | str,
        task: str | None = None,
        /,
        *,
        request: str | None = None,
    ) -> None:
        """Ends a task, or all of a request's, and wants them again with no loss of place.

        A gang that is left short is repaired where it runs, before all other requests.
        """
        self._call("requeue", **_named(what, task, request))

    @overload
    def stopping(self, task: AnyTask, /) -> None: ...

    @overload
    def stopping(self, framework: str, task: str, /) -> None: ...

    def stopping(self, what: AnyTask | str, task: str | None = None, /) -> None:
        """Says that a task is on its way out, so that nobody is evicted for its room."""
        self._call("stopping", **_named(what, task))

    @overload
    def spare(self, task: AnyTask, /, *, seconds: Seconds) -> None: ...

    @overload
    def spare(self, framework: str, task: str, /, *, seconds: Seconds) -> None: ...

    def spare(self, what: AnyTask | str, task: str | None = None, /, *, seconds: Seconds) -> None:
        """Says that you cannot stop a victim. It runs on with its gang, safe for so long."""
        self._call("spare", seconds=seconds, **_named(what, task))

    def adopt(
        self,
        framework: str,
        task: str,
        agent: str,
        resources: ResourcesLike,
        *,
        role: str | None = None,
        fractions: Mapping[str, Mapping[str, float]] | None = None,
        part: str | None = None,
        gang: bool = False,
        min_count: int | None = None,
        required_level: str | None = None,
        preferred_level: str | None = None,
        preemptible: bool = False,
        priority: int = 0,
        started: Seconds | None = None,
        duration: Seconds | None = None,
        stopping: bool = False,
        overcommit: bool = False,
        permanent: bool = False,
    ) -> None:
        """Enters a task that already runs, with a name such as `train.1`.

        With `overcommit` it needs no free room. A `permanent` task never ends, like a daemon.
        """
        self._call(
            "adopt",
            framework=framework,
            task=task,
            agent=agent,
            resources=resources_form(resources),
            role=role,
            fractions=fractions,
            part=part,
            gang=gang,
            min_count=min_count,
            topology=topology_form(required_level, preferred_level),
            preemptible=preemptible,
            priority=priority,
            started=started,
            duration=duration,
            stopping=stopping,
            overcommit=overcommit,
            permanent=permanent,
        )

    def adopt_task(self, task: Task) -> None:
        """Enters a task that another allocator's `tasks` has listed, with nothing lost."""
        self._call("adopt", **task._line)

    def tasks(self, framework: str | None = None, *, agent: str | None = None) -> list[Task]:
        """The tasks that are not finished, oldest first."""
        return read_tasks(self._call("tasks", framework=framework, agent=agent)["tasks"])

    def victims(self) -> list[Task]:
        """The tasks that a round has told to stop and that are not finished, oldest first."""
        return read_tasks(self._call("victims")["tasks"])

    def overdue(self) -> list[Task]:
        """The tasks that have outlasted their durations and are not finished, oldest first."""
        return read_tasks(self._call("overdue")["tasks"])


def _named(
    what: AnyTask | BrokenGang | str, task: str | None, request: str | None = None
) -> dict[str, str]:
    if isinstance(what, BrokenGang):
        return {"framework": what.framework, "request": what.request}
    if not isinstance(what, str):
        return {"framework": what.framework, "task": what.name}
    names = {"framework": what, "task": task, "request": request}
    return {field: name for field, name in names.items() if name is not None}
