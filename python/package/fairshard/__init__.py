"""Decides who gets which resources in a GPU, batch or CI cluster.

>>> from fairshard import Allocator
>>> cluster = Allocator()
>>> cluster.add_agent("n1", {"cpus": 64, "gpu": ["g0", "g1"]})
>>> cluster.add_framework("vision")
>>> cluster.request("vision", "train", {"gpu": 1}, count=2, gang=True)
>>> [(task.name, task.resources["gpu"]) for task in cluster.place().placements]
[('train.1', ['g0']), ('train.2', ['g1'])]
"""

from collections.abc import Mapping

from ._allocator import Allocator
from ._errors import (
    AlreadyExistsError,
    Error,
    FairshardWarning,
    InsufficientError,
    InvalidError,
    LimitExceededError,
    NotFoundError,
    StorageError,
)
from ._native import VERSION as _VERSION
from ._native import Resources
from ._results import (
    Agent,
    BrokenGang,
    Disruption,
    Eviction,
    Explanation,
    Forecast,
    Holding,
    InverseAnswer,
    InverseOffer,
    Lost,
    Offer,
    OfferRound,
    Overdue,
    PastEviction,
    Placement,
    PlacementRound,
    Queued,
    Task,
    WaitingRequest,
)
from ._simulate import Simulation, simulate
from ._values import Part

__all__ = [
    "Agent",
    "Allocator",
    "AlreadyExistsError",
    "BrokenGang",
    "Disruption",
    "Error",
    "Eviction",
    "Explanation",
    "FairshardWarning",
    "Forecast",
    "Holding",
    "InsufficientError",
    "InvalidError",
    "InverseAnswer",
    "InverseOffer",
    "LimitExceededError",
    "Lost",
    "NotFoundError",
    "Offer",
    "OfferRound",
    "Overdue",
    "Part",
    "PastEviction",
    "Placement",
    "PlacementRound",
    "Queued",
    "Resources",
    "Simulation",
    "StorageError",
    "Task",
    "WaitingRequest",
    "simulate",
]

__version__ = _VERSION

Mapping.register(Resources)
