"""What a write changes: which entries it ends, and which ids it brings into being."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import urljoin, urlsplit

from proxy.model import Change, Request
from proxy.rules import labels
from proxy.rules.documents import plain_body, values_at, verdict
from proxy.rules.fields import Headers
from proxy.rules.routes import Route, Router

SAFE_METHODS = frozenset([b"GET", b"HEAD", b"OPTIONS", b"TRACE"])


@dataclass
class Effects:
    """Gathers the parts of one change."""

    labels: set[int] = field(default_factory=set)
    ids: set[tuple[str, bytes]] = field(default_factory=set)
    unsure: set[str] = field(default_factory=set)
    lag: float = 0.0

    def exists(self, route: Route, id: bytes) -> None:
        """Teaches the gate an id and drops its cached 404s."""
        self.labels.add(labels.absence(route, id))
        if route.gate:
            self.ids.add((route.gate, id))

    def change(self, now: float) -> Change:
        return Change(now, tuple(self.labels), lag=self.lag, ids=tuple(self.ids), unsure=tuple(self.unsure))


class Write:
    def __init__(self, router: Router, request: Request) -> None:
        self._router, self._request = router, request
        path, _, self._query = request.target.partition(b"?")
        self._readings = router.readings(path)
        self._readings += [
            (route, item) for route, segments in self._readings if (item := route.meant_item(segments))
        ]
        self.route = self._readings[0][0]
        self.creates = [
            route
            for pattern, route in router.creations
            if any(pattern.matches(segments) for _, segments in self._readings)
        ]
        """The routes whose `created_by` this write matches. Its reply's body is needed then."""

    def effects(self, status: int | None, headers: Headers, body: bytes | None) -> Effects | None:
        """`status` is None when no answer came, so that the write may or may not have happened."""
        unclear = status is None or status >= 500
        if status is not None and 400 <= status < 500:
            return None
        # RFC 9111 section 4.4 invalidates only on success. A configured route does not trust a failure.
        collections = list(self._collections())
        if unclear and not (self.route.configured or self.creates or collections):
            return None
        effects = Effects()
        for route, segments in self._readings:
            self._own_target(effects, route, segments)
        located = [route for target in self._locations(headers) for route in self._located(effects, target)]
        for route in self.creates:
            if not self._created(effects, route, status, headers, body) and route.gate not in located:
                effects.unsure.update(filter(None, [route.gate]))
        if unclear or status in (201, 202):
            effects.unsure.update(gate for gate in collections if gate not in located and not self.creates)
        only_adds = status == 201 or (self.creates and self._request.method == b"POST")
        if not only_adds:
            effects.labels.update(labels.of_batch_target(self._router, self._request.target))
        effects.labels.update(labels.groups(headers.get(b"cache-group-invalidation", b"")))
        return effects

    def _own_target(self, effects: Effects, route: Route, segments: list[bytes]) -> None:
        ids = labels.named_ids(route, segments, self._query)
        names_no_id = not (route.pattern.parameters or route.id_query)
        partition = route.keyer.profile(self._request).partition if names_no_id else ()
        for id in ids or labels.NO_ID:
            effects.labels.update(
                labels.partitions(segments, partition) or [labels.resource(route, segments, id)]
            )
            effects.labels.update(labels.route_tags(route.settings.invalidates, route, segments, id))
            if id is not None and self._request.method != b"DELETE":
                effects.exists(route, id)
        effects.lag = max(effects.lag, route.settings.replica_lag)

    def _locations(self, headers: Headers) -> Iterator[bytes]:
        """Any host counts, as the origin may know itself by another name than the client does."""
        for name in (b"location", b"content-location"):
            if name in headers:
                try:
                    url = urlsplit(
                        urljoin(self._request.target.decode("latin-1"), headers[name].decode("latin-1"))
                    )
                except ValueError:
                    continue
                yield f"{url.path or '/'}?{url.query}".encode("latin-1")

    def _located(self, effects: Effects, target: bytes) -> Iterator[str | None]:
        """Invalidates a target that the reply names, and gives the gates that learned an id from it."""
        path, _, query = target.partition(b"?")
        for route, segments in self._router.readings(path):
            ids = labels.named_ids(route, segments, query)
            if (route, segments) not in self._readings or ids:
                effects.labels.update(labels.resource(route, segments, id) for id in ids or labels.NO_ID)
            for id in ids:
                effects.exists(route, id)
                effects.labels.update(labels.route_tags(route.settings.invalidates, route, segments, id))
                yield route.gate

    def _created(
        self, effects: Effects, route: Route, status: int | None, headers: Headers, body: bytes | None
    ) -> bool:
        """Learns the ids in the reply. False if the write may have created one that it does not name."""
        own = route.settings
        assert own.created_by and route.canonical_id
        texts = values_at(plain_body(headers, body), own.created_by.id_field) if body else []
        ids = [id for text in texts if (id := route.canonical_id(text)) is not None]
        for id in ids:
            effects.exists(route, id)
            if segments := route.item_path(id):
                effects.labels.add(labels.resource(route, segments, id))
        for named in ids or labels.NO_ID:
            effects.labels.update(labels.route_tags(own.invalidates, route, (), named))
        effects.lag = max(effects.lag, own.replica_lag)
        refused = status == 200 and verdict(own.result, status, headers, body) == "not_found"
        return bool(ids) or refused or self._request.method == b"DELETE"

    def _collections(self) -> Iterator[str]:
        """The gates whose items live directly below the target of a POST, which usually creates one."""
        for route in self._router.gated if self._request.method == b"POST" else ():
            for _, segments in self._readings:
                if route.id_segments:
                    is_parent = route.id_segments.start == len(segments)
                    if is_parent and route.pattern.matches([*segments, b"id"]):
                        yield route.name
                elif route.pattern.matches(segments) and not labels.named_ids(route, segments, self._query):
                    yield route.name
