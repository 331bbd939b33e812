"""Playing a job trace to an allocator."""

import csv
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from ._errors import InvalidError
from ._native import run_simulation
from ._results import Json
from ._values import Ordering, Path, Seconds, to_json


@dataclass(slots=True)
class Simulation:
    """What became of a trace's jobs under one policy."""

    figures: Json
    """The figures that `fairshard simulate --json` prints for a run."""
    jobs: list[Json] = field(repr=False)
    """A flat row for each job, which `pandas.DataFrame` takes as it is."""
    notes: list[str]
    """What was skipped or assumed, what had no effect, and why jobs never started."""


def simulate(
    trace: Path,
    *,
    nodes: Path | None = None,
    cluster: Mapping[str, str | float] | None = None,
    processors: int | None = None,
    policy: Path | None = None,
    preset: str | None = None,
    common: Path | None = None,
    ordering: Ordering | None = None,
    backfill: int | None = None,
    hold_after: Seconds | None = None,
    columns: Mapping[str, str] | None = None,
    node_columns: Mapping[str, str] | None = None,
    assume: Mapping[str, str | float] | None = None,
    date_format: str | None = None,
) -> Simulation:
    """Runs a trace as `fairshard simulate` does, whose options these are.

    The nodes are a file, or a `cluster` of identical ones such as `{"count": 16, "gpus": 8}`.
    Ctrl-C stops the run. It releases the GIL, so threads can run policies side by side.
    """
    if sum(source is not None for source in (nodes, cluster, processors)) > 1:
        raise InvalidError("give only one of nodes, cluster and processors")
    if policy is not None and preset is not None:
        raise InvalidError("give only one of policy and preset; a policy may name a preset itself")
    table = io.StringIO()
    if cluster is not None:
        csv.writer(table).writerows([cluster.keys(), cluster.values()])
    options = {
        "trace": trace,
        "nodes": nodes,
        "cluster": table.getvalue() or None,
        "processors": processors,
        "policy": policy,
        "preset": preset,
        "common": common,
        "ordering": ordering,
        "backfill": backfill,
        "hold_after": hold_after,
        "columns": columns or {},
        "node_columns": node_columns or {},
        "assume": {heading: str(value) for heading, value in (assume or {}).items()},
        "date_format": date_format,
    }
    return Simulation(**json.loads(run_simulation(to_json(options))))
