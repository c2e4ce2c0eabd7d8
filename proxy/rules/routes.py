"""Routes, made ready for use, and the choice among them."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from proxy.config.gates import GateSettings
from proxy.config.routes import RouteSettings
from proxy.config.schema import UNMATCHED, Settings
from proxy.model import StorageRules
from proxy.rules import paths
from proxy.rules.header_policy import HeaderPolicy
from proxy.rules.headers import wildcards
from proxy.rules.ids import describe_id_rule, id_rule, loose_id
from proxy.rules.keys import Keyer
from proxy.rules.problems import bad_request, canned, problem

DEFAULT_NOT_FOUND_TTL = 60.0
DEFAULT_SHARED_AUDIT = 0.01

# Changing any of these changes what may be stored, for whom, or what invalidates it.
_SHARING_RULES = {
    "path",
    "mode",
    "result",
    "override_origin",
    "consistency",
    "tags",
    "batch",
    "related_writes",
    "id_fields",
    "read_methods",
    "ignore_private",
    "sort_query",
}
# Raise this when a release finds that the one before stored something that it should not have.
_RULES_REVISION = 2

# Routes that treat headers alike share one memo.
_keyer = lru_cache(maxsize=256)(Keyer)

_NO_ROUTES: dict[Route, None] = {}


class Route:
    """A route's settings, compiled."""

    def __init__(self, own: RouteSettings, settings: Settings, rank: int) -> None:
        self.settings, self.name, self.rank = own, own.name, rank
        self.configured = own.name != UNMATCHED
        self.pattern = paths.Pattern(own.path)
        self.strict = own.consistency == "strict"
        self.shadow = own.mode == "shadow"
        self.not_found_ttl = own.not_found_ttl
        if self.not_found_ttl is None and own.ttl is not None:
            self.not_found_ttl = min(own.ttl, DEFAULT_NOT_FOUND_TTL)
        self.has_ttl = bool(own.ttl or own.not_found_ttl)
        """It stores responses for which the origin has not said who may see them."""
        identity = settings.identity
        methods = (identity.jwt, identity.check) if identity else ()
        policy = HeaderPolicy(
            key_everything=self.has_ttl or own.credentials == "verify",
            credentials=own.credentials or ("bypass" if self.has_ttl else None),
            share_by=None if own.share_by is None else tuple(own.share_by),
            identity_cookies=tuple(method.cookie for method in methods if method and method.cookie),
            ignore_cookies=tuple(own.ignore_cookies),
            keep_cookies=None if own.keep_cookies is None else tuple(own.keep_cookies),
            ignore_headers=tuple(own.ignore_headers),
            pass_headers=tuple(own.pass_headers),
            not_credentials=tuple(own.not_credentials),
            languages=tuple(own.languages),
            key_host=settings.origin.host is None,
        )
        self.is_unshared = False
        """Users who shared an entry got different answers, so `share_by` no longer applies."""
        self.keyer = _keyer(policy)
        self.rules = self._storage_rules(policy, settings)

        self.canonical_id = id_rule(own.id) if own.id else None
        self.id_parameter = own.id_parameter
        self.id_parameters = own.id_parameters
        self.id_segments = self.pattern.parameters[self.id_parameters[0]] if self.id_parameters else None
        self.collection_depth = self.id_segments.start if self.id_segments else len(self.pattern.literals)
        """The collection is the path before the id, or the whole path where the query holds the id."""
        self.id_query = own.id.query.encode() if own.id and own.id.query else None
        self.ignored_query = wildcards(own.ignore_query).fullmatch
        self.allowed_query = None if own.allow_query is None else wildcards(own.allow_query).fullmatch
        self.reads_query = bool(
            own.ignore_query or self.allowed_query or own.credentials == "ignore" or own.sort_query
        )
        self.id_fields = frozenset(own.id_fields)
        self.tags_use_reply = any("{reply." in tag for tag in own.tags)
        self.read_methods = frozenset(method.encode() for method in own.read_methods)
        self.audit, self.audit_ignore = own.audit or 0.0, wildcards(own.audit_ignore)
        if own.audit is None and own.share_by is not None:
            self.audit = DEFAULT_SHARED_AUDIT
        self.hits_until_audit = 0
        self.gate = own.name if isinstance(own.gate, GateSettings) else own.gate
        self.created_by = [(paths.Pattern(write.path), write.id_field) for write in own.created_by]
        self.fallback = canned(own.fallback, 503, "fallback") if own.fallback else None

        where = f"route '{own.name}' ({own.path})"
        source = f"the query parameter '{own.id.query}', given once," if own.id and own.id.query else "the id"
        self.invalid_id = bad_request(
            "invalid id",
            f"On {where}, {source} must be {describe_id_rule(own.id) if own.id else 'valid'}. "
            "If this URL is another endpoint, give it a route of its own above that one.",
        )
        self.invalid_query = bad_request(
            "query not allowed",
            f"On {where}, allow_query permits only: {', '.join(own.allow_query or ['no parameters'])}.",
        )
        self.absent = problem(404, "proxy_internal_response", "gated", f"On {where}, no such id exists.")
        is_borrowed = isinstance(own.gate, str)
        owner = (
            next((route for route in settings.routes if route.name == own.gate), None) if is_borrowed else own
        )
        if owner and isinstance(owner.gate, GateSettings) and owner.gate.reply:
            self.absent = canned(owner.gate.reply, 200 if own.result else 404, "gated")

    def _storage_rules(self, policy: HeaderPolicy, settings: Settings) -> StorageRules:
        own = self.settings
        lifetimes = (own.ttl, self.not_found_ttl, own.stale_while_revalidate, own.stale_if_error)
        rules = (
            _RULES_REVISION,
            own.model_dump_json(include=_SHARING_RULES, exclude_defaults=True),
            own.id and (own.id.type, own.id.query),
            self.name,
            tuple(vars(policy).values()),
            settings.origin.host,
            own.credentials == "verify" and settings.identity and settings.identity.user,
            [lifetime is None for lifetime in lifetimes],
        )
        fingerprint = blake2b(repr(rules).encode(), digest_size=8).digest()
        return StorageRules(
            fingerprint, settings.cache.version or "", tuple(time or 0.0 for time in lifetimes)
        )

    @property
    def is_shared(self) -> bool:
        """Whether different signed-in users share its entries."""
        return self.keyer.share_by is not None and not self.is_unshared

    def words_of_creations(self) -> set[bytes | None]:
        """A write that creates an item has one of these segments in its path. None stands for any path."""
        if self.canonical_id is None:
            return set()
        starts = [
            self.pattern.literals[: self.collection_depth],
            *(path.literals for path, _ in self.created_by),
        ]
        words = {next(filter(None, reversed(literals)), None) for literals in starts}
        suffix = self.collection_suffix
        return words | {word + suffix for word in words if word}

    @property
    def collection_suffix(self) -> bytes:
        """`/products.json` creates `/products/{id}.json`."""
        return self.pattern.affixes.get(self.collection_depth, (b"", b""))[1].lower()

    def takes_as_data(self, parameter: bytes) -> bool:
        """Whether the route says that a query parameter is no credential, whatever its name suggests."""
        batch = self.settings.batch
        is_id = parameter == self.id_query or (batch and parameter == batch.param.encode())
        return bool(is_id or self.keyer.is_exempt(parameter.lower()))

    def id_text(self, segments: Sequence[bytes]) -> bytes:
        """What a path that matches has for the id."""
        if self.id_parameter:
            return self.pattern.text(self.id_parameter, segments)
        return b"/".join([self.pattern.text(name, segments) for name in self.id_parameters])

    def meant_item(self, segments: list[bytes]) -> list[bytes] | None:
        """The path of the item that a lenient origin takes an invalid id for, as with `7.json` or `+7`."""
        if not (self.id_parameter and self.canonical_id and self.settings.id):
            return None
        text = self.pattern.text(self.id_parameter, segments)
        if self.canonical_id(text) is not None or (id := loose_id(self.settings.id, text)) is None:
            return None
        return self.pattern.fill({self.id_parameter: id}, segments)

    def item_path(self, id: bytes) -> list[bytes] | None:
        """The segments of an item's path, if the id alone decides them."""
        if len(self.pattern.parameters) > (self.id_parameter is not None):
            return None
        return self.pattern.fill({self.id_parameter: id} if self.id_parameter else {})


class Router:
    """All routes. The first whose path matches is used."""

    def __init__(self, settings: Settings) -> None:
        self.routes = [Route(route, settings, rank) for rank, route in enumerate(settings.routes)]
        rest = RouteSettings(name=UNMATCHED, path="/{path:path}", jitter=0)
        self.unmatched = Route(rest, settings, len(self.routes))
        self.every_route = [*self.routes, self.unmatched]
        matcher = paths.Matcher([(route.pattern, route) for route in self.routes], self.unmatched)
        self.find, self.find_plain, self.dismantle = matcher.find, matcher.find_plain, matcher.dismantle
        self.batches = {
            route.settings.batch.path.encode().lower().rstrip(b"/"): route
            for route in reversed(self.routes)
            if route.settings.batch
        }
        self.id_fields = frozenset().union(*(route.id_fields for route in self.every_route))
        verifying = [route.keyer for route in self.routes if route.settings.credentials == "verify"]
        self.verifying_keyer = verifying[0] if verifying else None
        """Finds the credentials of a write, which may be on any route."""
        self.shared_by = sorted({keyer.share_by for keyer in verifying if keyer.share_by is not None})
        self.has_partitions = any(route.settings.credentials == "partition" for route in self.routes)
        self.has_personal_entries = self.has_partitions or bool(verifying)
        self.write_targets: dict[tuple[bytes, bytes], Any] = {}
        """What `write_targets.py` remembers."""
        self._creatable: dict[bytes | None, dict[Route, None]] = {}
        for route in self.routes:
            for word in route.words_of_creations():
                self._creatable.setdefault(word, {})[route] = None
        self.gated = [route for route in self.routes if isinstance(route.settings.gate, GateSettings)]

    def batch_route(self, path: bytes) -> Route | None:
        return self.batches.get(path.lower().rstrip(b"/"))

    def creatable(self, readings: list[list[bytes]]) -> Collection[Route]:
        """The routes whose items a write might create, and a few more. Others cost it nothing."""
        found = self._creatable.get(None, _NO_ROUTES)
        for segments in readings:
            for segment in segments:
                if routes := self._creatable.get(segment.lower()):
                    found = found | routes
        return found

    def covering(self, route: Route) -> Route | None:
        """An earlier route that takes every path of this one."""
        found = [self.find(segments) for segments in route.pattern.examples()]
        return None if route in found else found[0]

    def with_items(self, readings: list[tuple[Route, list[bytes]]]) -> list[tuple[Route, list[bytes]]]:
        """Adds the item that each reading is about: `/products/7` for `/products/7.json`."""
        items = [route.pattern.without_affixes(found) for route, found in readings if route.pattern.affixes]
        return readings + [(self.find(item), item) for item in items] if items else readings

    def readings(self, path: bytes) -> list[tuple[Route, list[bytes]]]:
        """Each way in which an origin may read the path, the one with the earlier route first."""
        if plain := self.find_plain(path):
            return [plain]
        literal, lenient = paths.literal_reading(path), paths.lenient_reading(path)
        found = [literal] if literal == lenient else [lenient, literal]
        return sorted(((self.find(segments), segments) for segments in found), key=lambda pair: pair[0].rank)
