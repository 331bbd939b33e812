"""An allocator's life, and the commands that all its calls are made of."""

import json
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path as FilePath
from typing import Any, Literal, TypeVar

from ._errors import FairshardWarning, InvalidError, StorageError
from ._fork import keep_from_children
from ._native import Session
from ._results import Json
from ._values import Names, Ordering, Path, Seconds, names_form, to_json

_Self = TypeVar("_Self", bound="Base")

# Each process has a lock of its own, since an inherited one may be held for ever.
_COPYING: dict[int, threading.Lock] = {}


class Base:
    def __init__(
        self,
        *,
        state: Path | None = None,
        shards: int = 1,
        preemption: bool | None = None,
        min_runtime: Seconds | None = None,
        topology: str | Sequence[str] | None = None,
        hold_after: Seconds | None = None,
        bookings: int | None = None,
        hold_limit: Seconds | None = None,
        usage_half_life: Seconds | None = None,
        ordering: Ordering | None = None,
        role_ordering: Literal["drf", "random"] | None = None,
        fairness_exclude: Names | None = None,
        seed: int | None = None,
        region: str | None = None,
        allocation_interval: Seconds | None = None,
        min_allocatable: str | None = None,
        filter_gpu_resources: bool | None = None,
        shuffle_agents: bool | None = None,
        offer_timeout: Seconds | None = None,
    ) -> None:
        """Makes an allocator with no agents, or opens the one in the directory `state`.

        With `state`, each call returns only once it is synced. The settings are those of the event
        log's `configure`. A directory keeps its own: give the same again, or none.
        """
        settings = {
            "preemption": preemption,
            "min_runtime": min_runtime,
            "topology": names_form(topology),
            "hold_after": hold_after,
            "bookings": bookings,
            "hold_limit": hold_limit,
            "usage_half_life": usage_half_life,
            "ordering": ordering,
            "role_ordering": role_ordering,
            "fairness_exclude": names_form(fairness_exclude),
            "seed": seed,
            "region": region,
            "allocation_interval": allocation_interval,
            "min_allocatable": min_allocatable,
            "filter_gpu_resources": filter_gpu_resources,
            "shuffle_agents": shuffle_agents,
            "offer_timeout": offer_timeout,
        }
        self._own, self._shards = Session(_checked(shards), state), shards
        try:
            if state is not None:
                keep_from_children(state)
            if dropped := self._own.dropped_bytes():
                message = f"a torn last record of {dropped} bytes is set aside in {state}"
                warnings.warn(message, FairshardWarning, stacklevel=2)
            if any(value is not None for value in settings.values()):
                self._call("configure", **settings)
        except BaseException:
            # The traceback would otherwise keep the directory locked.
            self.close()
            raise

    @classmethod
    def _of(cls: type[_Self], session: Session, shards: int) -> _Self:
        allocator = cls.__new__(cls)
        allocator._own, allocator._shards = session, shards
        return allocator

    @classmethod
    def restore(cls: type[_Self], snapshot: Path | bytes, *, shards: int = 1) -> _Self:
        """Goes on from a file that `save` wrote, or from the bytes of a `snapshot`."""
        if not isinstance(snapshot, bytes):
            try:
                snapshot = FilePath(snapshot).read_bytes()
            except OSError as error:
                raise StorageError(str(error)) from error
        return cls._of(Session.restore(snapshot, _checked(shards)), shards)

    @property
    def _session(self) -> Session:
        # A forked child has none of the allocator's threads, and a copy starts its own.
        if self._own.is_inherited():
            with _COPYING.setdefault(os.getpid(), threading.Lock()):
                if self._own.is_inherited():
                    self._own = self._own.copy()
        return self._own

    def execute(self, command: Mapping[str, Any]) -> Json:
        """Runs one line of an event log, such as `{"op": "place"}`, and returns its reply."""
        reply: Json = json.loads(self._session.execute(to_json(command)))
        return reply

    def _call(self, op: str, /, **fields: object) -> Json:
        reply = self.execute({"op": op, **fields})
        if "warning" in reply:
            warnings.warn(reply["warning"], FairshardWarning, stacklevel=3)
        return reply

    @property
    def sequence(self) -> int | None:
        """The number of the latest change, if there is a state directory."""
        return self._session.sequence()

    def snapshot(self) -> bytes:
        """The whole state, which every later release can `restore`."""
        return self._session.snapshot()

    def save(self, file: Path) -> None:
        """Writes a snapshot to a file, atomically."""
        self._call("save", file=file)

    def copy(self: _Self) -> _Self:
        """An allocator of its own with no state directory, to ask "what if?" of."""
        return self._of(self._session.copy(), self._shards)

    def close(self) -> None:
        """Lets go of the state directory. No call works afterwards."""
        self._own.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self: _Self) -> _Self:
        return self.copy()

    def __deepcopy__(self: _Self, _: object) -> _Self:
        return self.copy()

    def __getstate__(self) -> tuple[bytes, int]:
        return self.snapshot(), self._shards

    def __setstate__(self, state: tuple[bytes, int]) -> None:
        self._own, self._shards = Session.restore(*state), state[1]


def _checked(shards: int) -> int:
    if shards < 1:
        raise InvalidError(f"shards: at least 1 is wanted, not {shards}")
    return shards
