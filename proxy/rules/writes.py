"""What a write changes: which entries it ends, and which ids it brings into being."""

from collections.abc import Iterator, Sequence
from urllib.parse import urljoin, urlsplit

from msgspec import Struct

from proxy.model import Change, Identity
from proxy.outcomes import Bypass, EndedBy
from proxy.rules import labels, objects, related, tags, users
from proxy.rules.creations import Creator
from proxy.rules.documents import WriteReply, plain_body
from proxy.rules.fields import Headers
from proxy.rules.item_paths import is_api_root
from proxy.rules.label_format import rule_of
from proxy.rules.reads import Read
from proxy.rules.routes import Route, Router
from proxy.rules.write_targets import Written, write_target

SAFE_METHODS = frozenset([b"GET", b"HEAD", b"OPTIONS", b"TRACE"])

_LOCATIONS = frozenset([b"location", b"content-location"])
_BY_PATH = (EndedBy.ANCESTOR, EndedBy.BELOW)
_THE_ASKER = frozenset([b"me", b"my", b"self"])
_ONE_FOR_EACH = frozenset([b"cart", b"basket", b"profile"])


class Effects(Struct):
    """Gathers the parts of one change."""

    labels: set[int] = set()
    ids: set[tuple[str, bytes]] = set()
    unsure: set[str] = set()
    lag: float = 0.0
    deferred: bool = False

    def exists(self, route: Route, id: bytes) -> None:
        """Teaches the gate an id and drops its cached 404s."""
        if (route.gate, id) in self.ids:
            return
        self.labels.update(labels.absences(route, id))
        if route.gate:
            self.ids.add((route.gate, id))

    def change(self, now: float) -> Change:
        return Change(
            now, tuple(self.labels), False, self.lag, tuple(self.ids), tuple(self.unsure), self.deferred
        )


class Write:
    """A write on its way to the origin, which can tell from the reply what it changed."""

    def __init__(self, router: Router, read: Read) -> None:
        self._router, self._read, self._request = router, read, (request := read.request)
        self._user = request.identity if type(request.identity) is Identity else None
        self._target = write_target(router, request.method, request.target)

    def effects(self, status: int | None, headers: Headers, body: bytes | None) -> Effects | None:
        """`status` is None when no answer came, so that the write may or may not have happened."""
        router, target = self._router, self._target
        if status is not None and status >= 500:
            # RFC 9111 section 4.4 invalidates only on success. A configured route does not trust a failure.
            if not (self.route.configured or any(c.is_meant_to_create for c in target.creators)):
                return None
        elif status is not None and status >= 400:
            return None
        effects, reply = Effects(), self._reply(status, headers, body)
        if router.has_personal_entries:
            effects.labels.update(self._writers_own())
        for written in target.resources:
            self._own_target(effects, written, reply)
        located: list[tuple[str, bytes]] = []
        for url in () if _LOCATIONS.isdisjoint(headers) else self._locations(headers):
            located += self._located(effects, url, reply)
        for creator in target.creators:
            family = creator.route.gate or creator.route.name
            self._created(effects, creator, reply, {id for name, id in located if name == family})
        if status == 202:
            effects.deferred = bool(effects.ids or effects.unsure)
        if router.batches and not (status == 201 or (target.is_declared and self._request.method == b"POST")):
            effects.labels.update(labels.of_batch_target(router, self._request.target))  # it did not only add
        if b"cache-group-invalidation" in headers:
            effects.labels.update(tags.groups(headers[b"cache-group-invalidation"]))
        return effects

    @property
    def route(self) -> Route:
        return self._target.readings[0][0]

    def _reply(self, status: int | None, headers: Headers, body: bytes | None) -> WriteReply:
        """A body that would hold up the event loop counts as unread, unless `created_by` needs its ids."""
        if not body or self._target.is_declared:
            plain = body and plain_body(headers, body)
        elif (plain := plain_body(headers, body, objects.MAX_SCANNED)) and not objects.is_light(plain):
            plain = None
        return WriteReply(status, plain)

    def _writers_own(self) -> list[int]:
        """Any write may change what its user is shown, or sign them out."""
        found = users.credential_labels(labels.credentials_of(self._read), all_of_them=True)
        if self._user:
            return [*found, self._user.label]
        return [*found, users.ANY_USER] if self._request.identity is Bypass.UNCHECKED else found

    def _is_own_path(self, route: Route, segments: list[bytes]) -> bool:
        """Whether each user means another resource by this path, as with `/me`."""
        is_per_user = route.settings.credentials == "verify" and route.keyer.share_by is None
        if not is_per_user or route.pattern.parameters:
            return False
        # Below another name, as in `/company/profile`, such a word is about that and not about the user.
        return any(
            name in _THE_ASKER or (name in _ONE_FOR_EACH and is_api_root(b"/".join(segments[:depth])))
            for depth, name in enumerate(segments)
        )

    def _tags(
        self, route: Route, segments: Sequence[bytes], id: bytes | None, reply: WriteReply
    ) -> list[int]:
        user = self._user.user if self._user else None
        return tags.of_write(tags.TagValues(route, segments, id, self._target.query, user, reply.document))

    def _own_target(self, effects: Effects, written: Written, reply: WriteReply) -> None:
        route, segments, id = written.route, written.segments, written.id
        ended = written.related.labels(reply, self._router.id_fields)
        if self._user and self._is_own_path(route, segments):
            effects.labels.update(label for label in ended if rule_of(label) not in _BY_PATH)
        else:
            ended.append(written.label)
            effects.labels.update(ended)
        if route.settings.invalidates:
            effects.labels.update(self._tags(route, segments, id, reply))
        if id is not None and self._request.method != b"DELETE":
            effects.exists(route, id)
        if route.settings.replica_lag > effects.lag:
            effects.lag = route.settings.replica_lag

    def _locations(self, headers: Headers) -> Iterator[bytes]:
        """Any host counts, as the origin may know itself by another name than the client does."""
        for name in _LOCATIONS.intersection(headers):
            try:
                url = urlsplit(
                    urljoin(self._request.target.decode("latin-1"), headers[name].decode("latin-1"))
                )
            except ValueError:
                continue
            yield f"{url.path or '/'}?{url.query}".encode("latin-1")

    def _located(self, effects: Effects, target: bytes, reply: WriteReply) -> Iterator[tuple[str, bytes]]:
        """Invalidates a target that the reply names, and gives its ids, each with its gate or route."""
        path, _, query = target.partition(b"?")
        for route, segments in self._router.with_items(self._router.readings(path)):
            ids = labels.named_ids(route, segments, query)
            if (route, segments) not in self._target.readings or ids:
                effects.labels.update(labels.resource(route, segments, id) for id in ids or labels.NO_ID)
            if reply.status == 201:
                effects.labels.update(related.of_objects(segments[-1:]))
            for id in ids:
                effects.exists(route, id)
                effects.labels.update(self._tags(route, segments, id, reply))
                yield route.gate or route.name, id

    def _created(self, effects: Effects, creator: Creator, reply: WriteReply, located: set[bytes]) -> None:
        route, creation = creator.route, creator.creation(reply, located)
        for id in (*creation.declared, *creation.guessed):
            effects.exists(route, id)
        if creation.ends_404s:
            effects.labels.add(labels.any_absence(route))
        if creation.unsure and route.gate:
            effects.unsure.add(route.gate)
        if creator.id_fields:
            for id in creation.declared:
                if segments := route.item_path(id):
                    effects.labels.add(labels.resource(route, segments, id))
            for named in creation.declared or labels.NO_ID:
                effects.labels.update(self._tags(route, (), named, reply))
        effects.lag = max(effects.lag, route.settings.replica_lag)
