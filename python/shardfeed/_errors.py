"""The library's exceptions. Each is an `Error`, and also the builtin that fits."""


class Error(Exception):
    """Every error that shardfeed raises itself. Each is also the builtin that fits, such as `FileNotFoundError`.

    Example:
        >>> try:
        ...     sf.Dataset("missing.sf")
        ... except sf.Error as error:
        ...     print(isinstance(error, FileNotFoundError))
        True
    """


class CorruptError(Error, ValueError):
    """Stored data is damaged, missing, or not what was written. `shardfeed verify` names all that is affected.

    Example:
        >>> try:
        ...     batches = list(sf.Loader(sf.Dataset("data.sf"), 100, verify=True))
        ... except sf.CorruptError as error:
        ...     print(error)
    """


class InvalidError(Error, ValueError):
    pass


class WrongTypeError(InvalidError, TypeError):
    pass


class UnknownFieldError(InvalidError, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes


class RangeError(Error, IndexError):
    pass


class DiskError(Error, OSError):
    pass


class NotFoundError(DiskError, FileNotFoundError):
    pass


class ExistsError(DiskError, FileExistsError):
    pass


class AccessError(DiskError, PermissionError):
    pass


class OutOfMemoryError(Error, MemoryError):
    pass


class WorkerDiedError(Error, RuntimeError):
    pass


class MissingExtraError(Error, ImportError):
    pass


def from_os(error: OSError, doing: str) -> DiskError:
    """Words an operating system's error as "cannot `doing`: cause". One of the library's own is worded already."""
    if isinstance(error, DiskError):
        return error
    kinds = {FileNotFoundError: NotFoundError, FileExistsError: ExistsError, PermissionError: AccessError}
    wrapped = kinds.get(type(error), DiskError)(f"cannot {doing}: {error.strerror or error}")
    wrapped.errno = error.errno
    return wrapped
