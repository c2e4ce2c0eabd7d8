"""What a request's headers add to its key, worked out once for each set of them."""

from collections.abc import Sequence
from hashlib import blake2b
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import Fields, Request
from proxy.outcomes import Bypass
from proxy.rules import headers as known
from proxy.rules import negotiation
from proxy.rules.cookies import cookie_pairs
from proxy.rules.fields import Headers, Pick, connection_options, picker
from proxy.rules.header_policy import (
    STEERING_BY_VALUE,
    HeaderPolicy,
    HeaderRules,
    Places,
    joined,
    names_the_site,
)
from proxy.rules.personal import MAY_BE_ECHOED, Personal
from proxy.rules.presented import earliest_expiry

DIGEST_SIZE = 16
MAX_HEADERS = 128
_MEMO_ENTRIES = 2048
_MEMO_ENTRY_BYTES = 2048
_MEMO_VARIANTS = 4

_FRAMING = frozenset(b"transfer-encoding upgrade expect proxy-connection sec-websocket-key1".split())


class Profile(Struct, frozen=True):
    """All that the cache needs to know of one set of headers."""

    keyer: Keyer
    selector: bytes
    """The end of the key: a space, and a digest of `keyed`."""
    keyed: tuple[tuple[bytes, bytes], ...]
    keyed_size: int
    overrides_method: bool
    bypass: Bypass | None
    """Why the request cannot be answered from the cache, if so."""
    partition: tuple[bytes, ...]
    """Each credential that is in the key: on a partitioned route, or a cookie that may be a session."""
    identified: bool
    """The origin will see a credential."""
    needs_public: bool
    """That credential is not in the key, so only a response marked `public` or `s-maxage` may be shared."""
    verifies: bool
    """It has to be verified, and its user then adds to the key."""
    credentials: tuple[bytes, ...]
    """The names of the headers that may hold one."""
    site: bytes
    """A digest of the host and tenant, as a credential may be valid for only one."""
    expires: float
    """When a partition's JWT does."""
    coding: bytes
    conditional: bool
    is_plain: bool
    """Only Content-Length bears on framing, and nothing needs the server's checks: the lane may answer."""
    closes: bool
    is_simple: bool
    """A hit is the entry under the target and the selector, as it is: no user or validator bears on it."""
    places: Places
    fill_names: tuple[bytes, ...]
    """The headers that a fill sets, and then those that it passes on as they are."""
    negotiated: tuple[bytes, ...]
    """The values of the former."""
    untouched: Pick
    """Takes those of the latter."""
    treated: list[bytes]
    """The headers that it may change or drop."""
    personal: Personal
    unseen: frozenset[bytes]
    """Headers whose values may differ between requests with this profile."""
    variants: dict[tuple[bytes, ...], bytes]
    """Remembers `Keyer.variant` where none of those matter."""

    def frames(self, request: Request, size: int) -> bool:
        """Whether the request is plain, and announces a body of just this size."""
        places = self.places.get(b"content-length")
        return self.is_plain and (request.values[places[0]] == b"%d" % size if places else not size)


class _Shape(Struct):
    """What follows from the names alone."""

    pick: Pick
    places: Places
    keyed: list[bytes]
    credentials: tuple[bytes, ...]
    unseen: frozenset[bytes]
    cookies: tuple[int, ...]
    urls: list[int]
    reduced: list[tuple[bytes, tuple[int, ...]]]
    untouched: Pick
    treated: list[bytes]
    personal: Personal
    profiles: dict[object, Profile]


class Keyer:
    """Turns a request's headers into its profile, under one policy."""

    def __init__(self, policy: HeaderPolicy) -> None:
        self._policy, self.share_by = policy, policy.share_by
        self._partitions, self._verifies = policy.credentials == "partition", policy.credentials == "verify"
        self.headers = HeaderRules(policy)
        self.cookies, self.is_exempt = self.headers.cookies, self.headers.is_exempt
        self._shapes: dict[tuple[bytes, ...], _Shape] = {}
        self._memo_entries = 0

    def profile(self, request: Request) -> Profile:
        """Remembered by the values that matter, so a fresh request id in each request costs nothing."""
        shape = self._shapes.get(request.names) or self._shape(request.names)
        picked: object = shape.pick(request.values)
        if shape.cookies:
            keyed, credentials = self.cookies.sort(joined(request, shape.cookies, b"; "))
            picked = picked, keyed, credentials if self._partitions else not credentials
        if shape.urls:
            picked = picked, *[known.beyond_target(request.values[at], request.target) for at in shape.urls]
        for name, places in shape.reduced:
            picked = picked, known.keyed_part(name, joined(request, places, b", "))
        profile = shape.profiles.get(picked)
        if profile is None:
            profile = self._profile(request, shape)
            if len(repr(picked)) <= _MEMO_ENTRY_BYTES:
                shape.profiles[picked] = profile
                self._grow(1)
        return profile

    def with_secrets(self, profile: Profile, secrets: list[bytes]) -> Profile:
        """The profile of a request that has credentials in its query too. Their digests are in its target."""
        handling = self._policy.credentials
        as_headers = [(b"api-key", pair.partition(b"=")[2]) for pair in secrets]
        return replace(
            profile,
            bypass=profile.bypass or (Bypass.CREDENTIALS if handling in ("bypass", "verify") else None),
            partition=(*profile.partition, *secrets) if self._partitions else (),
            identified=True,
            needs_public=handling is None,
            expires=min(profile.expires, earliest_expiry(as_headers)),
        )

    def credentials(self, request: Request, profile: Profile) -> Fields:
        return self.headers.credentials(request, profile.places, profile.credentials)

    def session_key(self, request: Request, profile: Profile) -> tuple[bytes, bytes]:
        """The credentials as sent, and what they were sent to."""
        key = b""
        for name in profile.credentials:
            if name == b"cookie":
                value = self.cookies.sort(joined(request, profile.places[name], b"; "))[1]
            else:
                value = joined(request, profile.places[name], b", ")
            if value:
                key += b"%b:%b\n" % (name, value)
        return key, profile.site

    def variant(self, request: Request, profile: Profile, vary: tuple[bytes, ...]) -> bytes:
        """What selects among responses that name `vary` (RFC 9111 section 4.1)."""
        if digest := profile.variants.get(vary):
            return digest
        chosen = []
        for name in vary:
            value = (
                profile.coding
                if name == b"accept-encoding"
                else self.headers.value(request, profile.places, name)
            )
            if name == b"x-forwarded-for":
                value = b"%b, %b" % (value or b"", request.peer)
            elif profile.verifies and name in profile.credentials:  # the user's claims stand for these
                value = dict(profile.keyed).get(name)
            chosen.append(name if value is None else name + b":" + value)
        digest = _digest(chosen)
        if profile.unseen.isdisjoint(vary) and len(profile.variants) < _MEMO_VARIANTS:
            profile.variants[vary] = digest
        return digest

    def _shape(self, names: tuple[bytes, ...]) -> _Shape:
        rules = self.headers
        places = rules.places(names)
        keyed = sorted({*filter(rules.is_keyed, places), *([b"accept-language"] if rules.languages else [])})
        credentials = tuple(sorted(filter(rules.is_credential, places)))
        # A bypass depends only on there being a credential, and cookies, URLs and baggage are reduced
        # first, or the memo would need an entry for each user and each URL.
        seen = (
            {*keyed, *STEERING_BY_VALUE, *(credentials if self._partitions else ())}
            - {b"cookie"}
            - known.REPEATING_THE_URL
            - known.PARTLY_PERSONAL
        )
        picked = [place for name in places if name in seen for place in places[name]]
        unseen = frozenset(places.keys() - seen | {b"x-forwarded-for"})
        urls = [place for name in known.REPEATING_THE_URL.intersection(places) for place in places[name]]
        untouched, treated = rules.in_a_fill(places)
        personal = [name for name in MAY_BE_ECHOED.intersection(places) if not rules.is_passed(name)]
        shape = _Shape(
            pick=picker(picked),
            places=places,
            keyed=keyed,
            credentials=credentials,
            unseen=unseen,
            cookies=places.get(b"cookie", ()),
            urls=urls,
            reduced=[(name, places[name]) for name in keyed if name in known.PARTLY_PERSONAL],
            untouched=picker(untouched),
            treated=treated,
            personal=Personal.among({name: places[name] for name in personal}),
            profiles={},
        )
        if sum(map(len, names)) <= _MEMO_ENTRY_BYTES:
            self._grow(len(names) // 8 + 1)
            self._shapes[names] = shape
        return shape

    def _grow(self, entries: int) -> None:
        self._memo_entries += entries
        if self._memo_entries > _MEMO_ENTRIES:
            self._shapes.clear()
            self._memo_entries = 0

    def _profile(self, request: Request, shape: _Shape) -> Profile:
        handling, places, every = self._policy.credentials, shape.places, Headers(request.fields)
        keyed = self.headers.keyed(request, places, shape.keyed)
        credentials = self.headers.credentials(request, places, shape.credentials)
        apart = credentials if self._partitions else self.cookies.possible_sessions(keyed)
        partition = tuple(
            name + b":" + part
            for name, value in apart
            for part in (cookie_pairs(value) if name == b"cookie" else [value])
        )
        verifies, unseen = self._verifies and bool(credentials), shape.unseen
        if verifies or not credentials:
            unseen = unseen.difference(shape.credentials)
        site = [field for field in keyed if names_the_site(field[0])]
        # A range of compressed bytes is of no use to a client that decompresses as it reads.
        accepted = None if b"range" in places else self.headers.value(request, places, b"accept-encoding")
        bypass = _bypass_reason(every, places, bool(credentials) and handling == "bypass")
        conditional = not known.CONDITIONAL.isdisjoint(places)
        negotiated = {b"Accept-Encoding": (coding := negotiation.coding(accepted or b""))}
        if self.headers.languages:
            negotiated[b"Accept-Language"] = dict(keyed)[b"accept-language"]
        closes = b"close" in every.tokens(b"connection")
        return Profile(
            keyer=self,
            selector=b" " + _digest([*map(b":".join, keyed), *partition, *[b"verified"] * verifies]),
            keyed=tuple(keyed),
            keyed_size=sum(len(name) + len(value) for name, value in keyed),
            overrides_method=not known.METHOD_OVERRIDES.isdisjoint(places),
            bypass=bypass,
            partition=partition,
            identified=bool(credentials),
            needs_public=bool(credentials) and handling is None,
            verifies=verifies,
            credentials=shape.credentials,
            site=_digest([*map(b":".join, site)]) if verifies else b"",
            expires=earliest_expiry(apart) if partition else inf,
            coding=coding,
            conditional=conditional,
            is_plain=_is_plain(every, len(request.names)),
            closes=closes,
            is_simple=not (bypass or verifies or conditional or closes),
            places=places,
            fill_names=(*negotiated, *shape.untouched(request.names)),
            negotiated=tuple(negotiated.values()),
            untouched=shape.untouched,
            treated=shape.treated,
            personal=shape.personal,
            unseen=unseen,
            variants={},
        )


def _digest(lines: Sequence[bytes]) -> bytes:
    # A cryptographic hash, as a collision would hand one user's answer to another.
    return blake2b(b"\n".join(lines), digest_size=DIGEST_SIZE).digest()


def _bypass_reason(every: Headers, places: Places, refused_credentials: bool) -> Bypass | None:
    if every.get(b"upgrade", b"").lower() == b"websocket":
        return Bypass.WEBSOCKET
    if not every.get(b"range", b"bytes=").lower().startswith(b"bytes="):
        return Bypass.RANGE_UNIT  # some APIs page with it
    if refused_credentials:
        return Bypass.CREDENTIALS
    return None if known.ORIGIN_PRECONDITIONS.isdisjoint(places) else Bypass.PRECONDITION


def _is_plain(headers: Headers, lines: int) -> bool:
    return (
        len(headers) == lines < MAX_HEADERS
        and b"host" in headers
        and _FRAMING.isdisjoint(headers)
        and known.METHOD_OVERRIDES.isdisjoint(headers)
        and not connection_options(headers.get(b"connection", b""))
    )


def base_key(key: bytes) -> bytes:
    """A variant's key without the part that selects the variant."""
    return key[: key.index(b" ") + 1 + DIGEST_SIZE]


def target_of(key: bytes) -> bytes:
    return key.partition(b" ")[0]
