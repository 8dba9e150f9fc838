"""Tell an outage from a bug, by the exception that the app raised.

Clients are known by the names of their exception classes, so that none of them has to be imported.
"""

import errno
import re
from collections.abc import Iterator
from typing import Any

_OUTAGE_CLASS = re.compile(
    "Connect(?!or)|Disconnect|Reconnect|Network|TransportError|RemoteProtocol|IncompleteRead|ChunkedEncoding|ClientPayload"
    "|^gaierror$|^herror$|NameResolution|DNS|SSL|TLS|Timeout|TimedOut|DeadlineExceeded|PoolError|MaxRetry"
    "|RateLimit|TooMany(Requests|Clients)|Throttl|ResourceExhausted|ServiceUnavailable|NoHostAvailable|NoBrokers"
    "|MemoryError|OutOfMemory|DiskFull"
)
# Database drivers use these classes for outages and for bad SQL alike.
_DATABASE_CLASS = re.compile("^(OperationalError|InterfaceError)$")
_DATABASE_OUTAGE = re.compile(
    "connect|time(d )?out|is locked|disk is full|disk i/o|unable to open|gone away|too many|shutting down|starting up"
    "|translate host|resolve host|out of memory",
    re.IGNORECASE,
)
_BAD_SQL = re.compile("no such (table|column|function)|unknown column|syntax error", re.IGNORECASE)
_OUTAGE_ERRNOS = {
    *(errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.ENOBUFS),
    *(errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL),
}
_GRPC_OUTAGES = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "INTERNAL"}
_STATUS_ATTRIBUTES = ("status_code", "status", "http_status", "code")


class Outage(Exception):
    """Ours: a URL target stayed out of reach."""


def is_outage(error: BaseException) -> bool:
    """Whether the exception, or any that led to it, is about the network, a server or the machine."""
    return any(map(_is_outage_itself, _chain(error)))


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen = set()
    unvisited: list[Any] = [error]
    while unvisited:
        link = unvisited.pop()
        if not isinstance(link, BaseException) or id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        unvisited += [link.__cause__, link.__context__, *link.args]
        if isinstance(link, BaseExceptionGroup):
            unvisited += link.exceptions


def _is_outage_itself(error: BaseException) -> bool:
    class_names = [base.__name__ for base in type(error).__mro__]
    if isinstance(error, Outage) or any(map(_OUTAGE_CLASS.search, class_names)):
        return True
    if any(map(_DATABASE_CLASS.search, class_names)):
        return bool(_DATABASE_OUTAGE.search(str(error))) and not _BAD_SQL.search(str(error))
    if isinstance(error, RuntimeError) and "can't start new thread" in str(error):
        return True
    if isinstance(error, OSError) and error.errno in _OUTAGE_ERRNOS:
        return True
    try:
        return any(map(_is_outage_status, _statuses(error)))
    except Exception:  # any attribute of the app's exception may be a property that raises
        return False


def _statuses(error: Any) -> Iterator[Any]:
    response = getattr(error, "response", None)
    for holder in (error, response):
        for name in _STATUS_ATTRIBUTES:
            yield getattr(holder, name, None)
    if isinstance(response, dict):  # botocore
        yield response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if "RpcError" in type(error).__name__:
        yield error.code().name


def _is_outage_status(status: Any) -> bool:
    if isinstance(status, int):
        return status == 429 or 500 <= status <= 599
    return isinstance(status, str) and status in _GRPC_OUTAGES
