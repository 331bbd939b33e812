"""Arguments, and their forms in a command."""

import json
import numbers
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias

from ._errors import InvalidError
from ._native import Resources

Amount: TypeAlias = float | range | Collection[str] | Collection[int] | Collection[range]
ResourcesLike: TypeAlias = str | Mapping[str, Amount] | Sequence[Mapping[str, Any]]
"""Text such as `"cpus:4;gpu:{a,b}"`, amounts by name, or Mesos's list of resource objects."""

QuantitiesLike: TypeAlias = str | Mapping[str, float]
AttributesLike: TypeAlias = str | Mapping[str, str | float]
ConstraintsLike: TypeAlias = Mapping[str, str | float] | Sequence[Sequence[Mapping[str, Any]]]
"""The attributes that an agent must have, or a list (any) of lists (all) of constraints."""

Groups: TypeAlias = Mapping[str, Sequence[Sequence[str]]]
Names: TypeAlias = str | Collection[str]
Path: TypeAlias = str | os.PathLike[str]
Seconds: TypeAlias = float | timedelta
Ordering: TypeAlias = Literal["drf", "fifo", "fair", "size_based_fair", "random"]
Strategy: TypeAlias = Literal["first_fit", "pack", "spread", "least_waste"]


@dataclass(frozen=True, slots=True)
class Part:
    """One kind of task in a gang of several, such as its leader or its workers."""

    name: str
    resources: ResourcesLike
    _: KW_ONLY
    count: int = 1
    min_count: int | None = None
    constraints: ConstraintsLike | None = None
    prefer: ConstraintsLike | None = None
    tolerates: Names | None = None
    max_per_agent: int | None = None


def to_json(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except ValueError as error:
        raise InvalidError(str(error)) from None


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Resources):
        return resources_form(value)
    if isinstance(value, Part):
        return _part_form(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # These are the numbers of NumPy and pandas.
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Collection) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"fairshard takes no {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_plain, allow_nan=False, ensure_ascii=False)


def resources_form(value: ResourcesLike | None) -> object:
    if isinstance(value, Resources):
        return json.loads(value._json())
    if isinstance(value, Mapping):
        return [_item(name, amount) for name, amount in value.items() if not _is_empty(amount)]
    return value


def resources_json(value: ResourcesLike) -> str:
    return to_json(resources_form(value))


def _is_empty(amount: Amount) -> bool:
    return isinstance(amount, list | tuple | set | frozenset) and not amount


def _item(key: str, amount: Amount) -> dict[str, object]:
    """One of Mesos's resource objects, in which no character of a member has a meaning."""
    name, _, role = key.removesuffix(")").partition("(") if key.endswith(")") else (key, "", "")
    item: dict[str, object] = {"name": name, "role": role or "*"}
    if isinstance(amount, str):
        raise InvalidError(f"{key}: give a number or a list of members, not the text {amount!r}")
    if not isinstance(amount, Collection):
        return item | {"type": "SCALAR", "scalar": {"value": amount}}
    parts = [amount] if isinstance(amount, range) else list(amount)
    spans = [part for part in parts if isinstance(part, range) and part.step == 1]
    if len(spans) == len(parts):
        ranges = [{"begin": span.start, "end": span.stop - 1} for span in spans if span]
        return item | {"type": "RANGES", "ranges": {"range": ranges}}
    if isinstance(amount, range) or not all(isinstance(p, str | numbers.Integral) for p in parts):
        raise InvalidError(f"{key}: give a list of devices, or of ranges with a step of 1")
    return item | {"type": "SET", "set": {"item": [str(part) for part in parts]}}


def quantities_form(value: QuantitiesLike | None) -> str | None:
    if not isinstance(value, Mapping):
        return value
    # Resources check the names, but drop an amount of zero, which is a real limit.
    Resources(dict.fromkeys(value, 1))
    return ";".join(f"{name}:{to_json(amount)}" for name, amount in value.items())


def constraints_form(value: ConstraintsLike | None) -> object:
    if not isinstance(value, Mapping):
        return value
    group = [test for name, wanted in value.items() for test in _equals(name, wanted)]
    return [group] if group else []


def _equals(attribute: str, wanted: str | float) -> list[dict[str, object]]:
    tests = ["equals"] if isinstance(wanted, str) else ["at_least", "at_most"]
    return [{"attribute": attribute, test: wanted} for test in tests]


def names_form(value: Names | None) -> Collection[str] | None:
    """One name stands for a list of one, and not for its letters."""
    return [value] if isinstance(value, str) else value


def topology_form(required: str | None, preferred: str | None) -> dict[str, str] | None:
    levels = {"required": required, "preferred": preferred}
    return {kind: level for kind, level in levels.items() if level is not None} or None


def _part_form(part: Part) -> dict[str, object]:
    fields = {
        "part": part.name,
        "resources": resources_form(part.resources),
        "count": part.count,
        "min_count": part.min_count,
        "constraints": constraints_form(part.constraints),
        "prefer": constraints_form(part.prefer),
        "tolerates": names_form(part.tolerates),
        "max_per_agent": part.max_per_agent,
    }
    return {name: value for name, value in fields.items() if value is not None}
