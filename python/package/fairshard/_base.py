"""An allocator's life, and the commands that all its calls are made of."""

import json
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path as FilePath
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import FairshardWarning, InvalidError, StorageError
from ._fork import keep_from_children
from ._native import Session
from ._results import Json
from ._settings import Settings, settings_form
from ._values import Path, to_json

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Self = TypeVar("_Self", bound="Base")

# Each process has a lock of its own, since an inherited one may be held for ever.
_COPYING: dict[int, threading.Lock] = {}

# The sessions in whose `batch` this thread or coroutine is. The others' calls still wait for syncs.
_BATCHES: ContextVar[tuple[Session, ...]] = ContextVar("batches", default=())


class Base:
    def __init__(
        self, *, state: Path | None = None, shards: int = 1, **settings: "Unpack[Settings]"
    ) -> None:
        """Makes an allocator with no agents, or opens the one in the directory `state`.

        With `state`, each call returns only once it is synced. The settings are those of
        `configure`. A directory keeps those that are not given, or are `None`.
        """
        given = {name: v for name, v in settings_form(settings).items() if v is not None}
        self._own, self._shards = Session(_checked(shards), state), shards
        try:
            if state is not None:
                keep_from_children(state)
            if dropped := self._own.dropped_bytes():
                message = f"a torn last record of {dropped} bytes is set aside in {state}"
                warnings.warn(message, FairshardWarning, stacklevel=2)
            if given:
                self._call("configure", **given)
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
        session = self._session
        reply: Json = json.loads(session.execute(to_json(command), session in _BATCHES.get()))
        return reply

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Lets the calls in a `with` block share one sync, at its end.

        A crash before then may lose the last of them. A round is still synced before it returns.
        """
        session = self._session
        token = _BATCHES.set((*_BATCHES.get(), session))
        try:
            yield
        finally:
            _BATCHES.reset(token)
            session.sync()

    def configure(self, **settings: "Unpack[Settings]") -> None:
        """Changes the settings that are named, at any time. `None` puts one back to its default."""
        self._call("configure", **settings_form(settings))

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
