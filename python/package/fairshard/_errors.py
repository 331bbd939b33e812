"""Exceptions, by kind. Each message names the cause."""


class Error(Exception):
    """A call that has failed. Unless it is a `StorageError`, the call has changed nothing."""


class NotFoundError(Error, LookupError):
    """The agent, framework, offer, request or task is unknown or gone."""


class AlreadyExistsError(Error):
    """The name is taken."""


class InsufficientError(Error):
    """The call names resources that are not there."""


class InvalidError(Error, ValueError):
    """The input is malformed, or contradicts itself or the state."""


class LimitExceededError(Error):
    """The input is past one of the library's limits."""


class StorageError(Error, OSError):
    """A file or the state directory could not be read or written.

    Once a write to the state directory has failed, every call raises this. Close the allocator and
    open the directory again; the failed call may or may not be there.
    """


class FairshardWarning(UserWarning):
    """A call has worked, but is probably a mistake."""
