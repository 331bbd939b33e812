"""An operator's questions: what waits, who was evicted, and what to bill."""

from ._base import Base
from ._results import PastEviction, Queued


class Operating(Base):
    def queue(self, role: str | None = None, *, limit: int | None = None) -> list[Queued]:
        """What waits, in the order in which a round with room would serve it."""
        entries = self._call("queue", role=role, limit=limit)["queue"]
        return [Queued(**({"starts_at": None} | entry)) for entry in entries]

    def evictions(self, framework: str | None = None) -> list[PastEviction]:
        """The latest tasks that rounds have told to stop, oldest first."""
        return [
            PastEviction(
                e["framework"],
                e["task"],
                e["cause"],
                e["for"]["framework"],
                e["for"]["request"],
                role=e["role"],
                agent=e["agent"],
                at=e["at"],
            )
            for e in self._call("evictions", framework=framework)["evictions"]
        ]

    def usage(self) -> dict[str, dict[str, float]]:
        """The resource-seconds of each role since the start, with those of the roles beneath it."""
        return {entry["role"]: entry["seconds"] for entry in self._call("usage")["usage"]}
