"""The settings of an allocator."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypedDict

from ._results import Cause
from ._values import Names, Ordering, Seconds, names_form


class Settings(TypedDict, total=False):
    """The fields of the event log's `configure`."""

    preset: Literal["shared_gpus"] | None
    preemption: bool | None
    evict_for: Cause | Collection[Cause] | None
    min_runtime: Seconds | None
    share_after: Seconds | None
    guarantee_after: Seconds | None
    topology: str | Sequence[str] | None
    quota_by: Mapping[str, str] | None
    hold_after: Seconds | None
    bookings: int | None
    bookings_by_size: bool | None
    hold_limit: Seconds | None
    usage_half_life: Seconds | None
    ordering: Ordering | None
    role_ordering: Literal["drf", "random"] | None
    fairness_exclude: Names | None
    seed: int | None
    region: str | None
    allocation_interval: Seconds | None
    min_allocatable: str | None
    filter_gpu_resources: bool | None
    shuffle_agents: bool | None
    offer_timeout: Seconds | None


def settings_form(settings: Settings) -> dict[str, object]:
    for name in settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"there is no setting {name!r}")
    lists: dict[str, Names | None] = {
        "evict_for": settings.get("evict_for"),
        "topology": settings.get("topology"),
        "fairness_exclude": settings.get("fairness_exclude"),
    }
    return {**settings, **{name: names_form(lists[name]) for name in lists if name in settings}}
