"""What follows from a write's method and target alone, whatever the origin replies."""

from proxy.rules import labels
from proxy.rules.creations import creators
from proxy.rules.related import WritePath
from proxy.rules.routes import Route, Router

_MAX_REMEMBERED = 512
_LONGEST_REMEMBERED = 100


class Written:
    """A resource that the target may mean."""

    __slots__ = ("id", "label", "related", "route", "segments")

    def __init__(
        self, route: Route, segments: list[bytes], id: bytes | None, query: bytes, method: bytes
    ) -> None:
        self.route, self.segments, self.id = route, segments, id
        self.label = labels.resource(route, segments, id)
        self.related = WritePath(route, segments, id, query, method)


class WriteTarget:
    """A write's target in each way that an origin may read it, and the routes whose items it may create."""

    __slots__ = ("creators", "is_declared", "query", "readings", "resources")

    def __init__(self, router: Router, method: bytes, target: bytes) -> None:
        path, _, query = target.partition(b"?")
        readings = router.readings(path)
        readings += [(route, item) for route, segments in readings if (item := route.meant_item(segments))]
        self.query, self.readings = query, router.with_items(readings)
        self.resources: list[Written] = []
        paths = []
        for route, segments in self.readings:
            paths.append(segments)
            for id in labels.named_ids(route, segments, query) or labels.NO_ID:
                self.resources.append(Written(route, segments, id, query, method))
        self.creators = creators(router, method, paths, query)
        self.is_declared = False
        """A `created_by` names it."""
        for creator in self.creators:
            self.is_declared |= bool(creator.id_fields)


def write_target(router: Router, method: bytes, target: bytes) -> WriteTarget:
    """Targets that name no item, such as `/orders`, recur. Those are remembered."""
    known: WriteTarget | None = router.write_targets.get((method, target))
    if known is None:
        known = WriteTarget(router, method, target)
        may_recur = not (known.query or known.resources[0].related.names_an_item)
        if may_recur and len(target) <= _LONGEST_REMEMBERED:
            if len(router.write_targets) >= _MAX_REMEMBERED:
                router.write_targets.clear()
            router.write_targets[method, target] = known
    return known
