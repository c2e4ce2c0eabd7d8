"""Why things went as they did. Each reason has one name, in Cache-Status, in metrics and in the manual."""

from enum import StrEnum
from typing import Self, final

from msgspec import Struct


class Reason(StrEnum):
    """A name, with the sentence that explains it to a user."""

    meaning: str

    def __new__(cls, name: str, meaning: str = "") -> Self:
        member = str.__new__(cls, name)
        member._value_, member.meaning = name, meaning
        return member


class Bypass(Reason):
    """Why a read was forwarded without a look at the cache."""

    METHOD = "method", "its method is neither GET nor HEAD"
    CREDENTIALS = "credentials", "it carries credentials"
    INVALID_CREDENTIAL = "invalid-credential", "its credential is not valid, or `identity` cannot read it"
    UNCHECKED = "unchecked", "its credential could not be checked just now"
    LACKS_CLAIM = "lacks-claim", "its credential lacks a claim that share_by names"
    AFTER_WRITE = "after-write", "its user may have signed out, so the origin has to accept the token once"
    REQUEST_BODY = "request-body", "it is a GET with a body, or its body is too large to be part of the key"
    PRECONDITION = "precondition", "only the origin can evaluate If-Match and If-Unmodified-Since"
    RANGE_UNIT = "range-unit", "its Range is not in bytes, so only the origin can answer it"
    WEBSOCKET = "websocket", "it opens a WebSocket"
    AMBIGUOUS_PATH = "ambiguous-path", "origins differ on what this path means"
    AMBIGUOUS_QUERY = "ambiguous-query", "origins differ on whether ; separates query parameters"
    CACHE_OFF = "cache-off", "cache.enabled is false, or the kill switch is thrown"
    BATCH_UNSHAREABLE = "batch-unshareable", "the batch pages or sorts, or its reply could not be stored"


class Miss(Reason):
    """Why the cache had no answer. The names are those of RFC 9211."""

    URI = "uri-miss", "nothing valid is stored for the key"
    VARY = "vary-miss", "the response varies by a header, and only other variants are stored"
    STALE = "stale", "the stored response has expired"


class Uncacheable(Reason):
    """Why a response was not stored."""

    PRIVATE = "private", "it is marked private"
    SET_COOKIE = "set-cookie", "it sets a cookie"
    TOKEN = "token", "it hands out a credential in a header such as X-Auth-Token"
    NO_STORE = "no-store", "it is marked no-store"
    AUTHORIZATION = "authorization", "the request has credentials, and it is not marked public or s-maxage"
    VARY_STAR = "vary-star", "it has Vary: *"
    ECHO = (
        "echo",
        "its body, or a header such as Location, repeats the request's id, address, User-Agent or credential",
    )
    NO_FRESHNESS = "no-freshness", "it states no freshness, and the route has no ttl"
    EXPIRED = "expired", "it was stale on arrival"
    REVALIDATE = "revalidate", "it has to be revalidated for each request"
    STATUS = "status", "its status is not one that is stored"
    RESULT = "result", "the route's result field shows an error"
    ORIGIN_ERROR = "origin-error", "it is the origin's error"
    HEAD = "head", "it answers a HEAD, and so has no body"
    TOO_LARGE = "too-large", "it is larger than memory.max_entry"
    STREAM = "stream", "it is a stream"
    UNREAD = "unread", "it was a stream within the last minute"
    TOO_MANY_TAGS = "too-many-tags", "the origin gave it too many tags"
    BUFFERS_FULL = "buffers-full", "memory.buffers had no room to read it"
    UNSPLITTABLE = "unsplittable", "it answers a batch and cannot be split into items; the log says why"
    SUPERSEDED = "superseded", "it was invalidated while it was being fetched"


class Uncached(Reason):
    """Why a read needed the origin, where more is known than Cache-Status says."""

    INVALIDATED = "invalidated", "a write or purge had ended its entry"
    HEADER_SPLIT = "header-split", "its URL was stored, but for another value of a header"
    COOKIE_SPLIT = "cookie-split", "its URL was stored, but for another value of a cookie"
    QUERY_SPLIT = "query-split", "the same answer was stored, but for another query"
    USER_SPLIT = "user-split", "its URL was stored, but for another user or credential"
    EVICTED = "evicted", "its entry had made room for others"
    UNTRUSTED = "untrusted", "its entry was from other settings, or invalidations may have been missed"
    SHADOW = "shadow", "its route is a shadow"
    SHED = "shed", "it needed the origin, which is at its limit or failing"
    NO_ANSWER = "no-answer", "the origin gave no answer"


class EndedBy(Reason):
    """Which rule ended an entry."""

    PATH = "path", "a write or purge of its own path"
    TAG = "tag", "one of its tags"
    ANCESTOR = "ancestor", "a write below its path, or in the collection or item that it is a view of"
    BELOW = "below", "a write to an item or path above it"
    OBJECT = "object", "a write that names an object in its JSON"
    LARGE_BODY = "large-body", "any write, as it holds too many objects to name"
    LIST = "list", "a write that may change a list or a count in it, or delete what it refers to"
    CREATION = "creation", "a write that may have created what it says is absent"
    USER = "user", "a write by its own user, a 401 for that credential, or a purge of the user"
    ROUTE = "route", "a change to its whole route"
    EVERYTHING = "everything", "a purge of everything, or changes that may have been missed"


@final
class Retry(Struct, frozen=True):
    """A lease ended with nothing to report. Those who waited look in Redis again."""

    in_redis: bool = True
    """False if the fetch gave an entry that Redis did not take, so that each pod fetches for itself."""


@final
class NotStored(Struct, frozen=True):
    """A fetch gave a response that others may not have."""

    reason: Uncacheable
    lasting: bool = True
    """It tells something about the resource, and not just about one request or one moment."""


@final
class Failed(Struct, frozen=True):
    """A fetch failed, in one of three ways."""

    status: int = 0
    """The origin answered with this error."""
    error: str = ""
    """It gave no answer, for this error type of RFC 9209."""
    shed: str = ""
    """It was not asked, for this reason."""
    retry_after: int = 0
    """The seconds that are left of its own Retry-After, if that is the reason."""


LeaseEnd = Retry | NotStored | Failed
