"""Calls about offers, which work as Mesos's do."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from ._base import Base
from ._results import (
    Holding,
    InverseAnswer,
    InverseOffer,
    Offer,
    OfferRound,
    read_holdings,
    read_offers,
)
from ._values import Names, ResourcesLike, Seconds, names_form, resources_form

Operation: TypeAlias = tuple[
    Literal["reserve", "unreserve", "create_volume", "destroy_volume"], ResourcesLike
]


class Offers(Base):
    def allocate(self) -> OfferRound:
        """Runs a round of offers. What is offered counts as used until it is answered."""
        reply = self._call("allocate")
        inverse = [InverseOffer(**entry) for entry in reply.get("inverse_offers", [])]
        offers = read_offers(reply["offers"], reply["round"])
        return OfferRound(reply["round"], offers, inverse, read_offers(reply.get("rescinded", [])))

    def accept(
        self,
        offer: Offer,
        resources: ResourcesLike = "",
        *,
        operations: Sequence[Operation] = (),
        refuse: Seconds | None = None,
    ) -> None:
        """Applies `operations`, runs on `resources` until released, and declines the rest."""
        self._call(
            "accept",
            **_names(offer),
            resources=resources_form(resources),
            operations=_operations(operations),
            refuse_seconds=refuse,
        )

    def decline(self, offer: Offer, *, refuse: Seconds | None = None) -> None:
        """Gives an offer back, and filters it for `refuse`, by default five seconds."""
        self._call("decline", **_names(offer), refuse_seconds=refuse)

    def decline_all(self, framework: str | None = None, *, refuse: Seconds | None = None) -> None:
        """Declines every unanswered offer, or those of one framework."""
        self._call("decline_all", framework=framework, refuse_seconds=refuse)

    def release(
        self, framework: str, agent: str, resources: ResourcesLike, *, role: str | None = None
    ) -> None:
        """Gives back resources that were accepted."""
        self._call(
            "release",
            framework=framework,
            agent=agent,
            role=role,
            resources=resources_form(resources),
        )

    def apply(self, agent: str, operations: Sequence[Operation]) -> None:
        """Reserves or unreserves an agent's free resources, or makes or destroys volumes."""
        self._call("apply", agent=agent, operations=_operations(operations))

    def suppress(self, framework: str, roles: Names | None = None) -> None:
        """Stops offers to a framework until it revives them."""
        self._call("suppress", framework=framework, roles=names_form(roles))

    def revive(self, framework: str, roles: Names | None = None) -> None:
        """Ends a framework's suppression, and drops its filters."""
        self._call("revive", framework=framework, roles=names_form(roles))

    def answer_inverse_offer(
        self, offer: InverseOffer, *, accept: bool, refuse: Seconds | None = None
    ) -> None:
        """Says whether the framework will leave the agent before its maintenance."""
        self._call(
            "answer_inverse_offer",
            framework=offer.framework,
            agent=offer.agent,
            accept=accept,
            refuse_seconds=refuse,
        )

    def inverse_answers(self, agent: str) -> list[InverseAnswer]:
        """The latest answers for the agent's present maintenance."""
        entries = self._call("inverse_answers", agent=agent)["inverse_answers"]
        return [InverseAnswer(**entry) for entry in entries]

    def offers(self, framework: str) -> list[Offer]:
        """A framework's unanswered offers, oldest first."""
        return read_offers(self._call("offers", framework=framework)["offers"])

    def holdings(self, framework: str) -> list[Holding]:
        """What a framework has accepted and not released."""
        return read_holdings(self._call("holdings", framework=framework)["holdings"])


def _names(offer: Offer) -> dict[str, object]:
    return {
        "framework": offer.framework,
        "agent": offer.agent,
        "role": offer.role,
        "round": offer.round,
    }


def _operations(operations: Sequence[Operation]) -> list[dict[str, object]]:
    return [
        {"type": kind, "resources": resources_form(resources)} for kind, resources in operations
    ]
