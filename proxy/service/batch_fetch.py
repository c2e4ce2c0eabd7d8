"""Fetches, in one origin request, the items of a batch that miss together."""

import logging
from functools import partial

from msgspec.structs import replace

from proxy.local.invalidations import InvalidationIndex
from proxy.origin.exchange import OriginError
from proxy.origin.limiter import Shed
from proxy.outcomes import NotStored, Uncacheable
from proxy.rules import batches, tags
from proxy.rules.documents import MAX_DECOMPRESSED, plain_body
from proxy.rules.echoes import sift
from proxy.rules.entries import make_entry
from proxy.rules.fields import Headers
from proxy.rules.fill_requests import fill_request
from proxy.rules.freshness import Lifetime, lifetime
from proxy.rules.sections import Section
from proxy.service.fetch import Fetch, Fetcher, Fill, Result, failed, not_stored
from proxy.service.replies import as_failed
from proxy.service.upstream import OriginResponse, Upstream, always
from proxy.tasks import Batcher, Tasks

_IS_OF_THE_WHOLE = batches.OF_THE_WHOLE.__contains__
_NOT_KEPT = Lifetime(0, 0, 0, 0, stated=False)

log = logging.getLogger(__name__)


class BatchFetcher:
    """Asks the origin's batch path for several ids, and stores each item by itself."""

    def __init__(self, fetcher: Fetcher, upstream: Upstream, index: InvalidationIndex, tasks: Tasks) -> None:
        self._fetcher, self._upstream, self._index, self._tasks = fetcher, upstream, index, tasks
        self._reported: set[str] = set()

    def for_batch(self, targets: batches.Targets, ids: list[bytes]) -> Fetch:
        """The way to fetch the items of one client's batch."""
        return Batcher(partial(self._fetch_together, targets, ids), self._tasks).submit

    async def _fetch_together(
        self, targets: batches.Targets, all_ids: list[bytes], fills: list[Fill]
    ) -> list[Result]:
        read, route = targets.read, targets.read.route
        missing = {fill.read.id for fill in fills}
        ids = [id for id in all_ids if id in missing] or all_ids[:1]
        request = fill_request(read.request, read.profile, targets.batch(ids))
        background = all(fill.background for fill in fills)
        call = self._upstream.call(route, request.target, read.request, background=background)
        for fill in fills:
            fill.use(call)
        try:
            if not call.try_enter():
                await call.wait()
            for fill in fills:
                fill.began = self._index.position
            response = await self._upstream.ask(route, request, call, always, MAX_DECOMPRESSED)
        except (OriginError, Shed) as error:
            return [as_failed(error)] * len(fills)
        # Only if one request had every id would its reply do for the client as it is.
        targets.answered_whole |= len(ids) == len(all_ids) and not response.stream
        if response.stream:
            response.stream.close()
            response = replace(
                response,
                stream=None,
                fields=Section.of(()),
                headers=Headers([(b"cache-control", b"no-store")]),
            )
        for fill in fills:
            fill.response = response
        if response.verdict == "error" or response.status == 429:
            return [failed(fill, response) for fill in fills]
        if await self._fetcher.is_for_another(read, response):
            return [NotStored(Uncacheable.SUPERSEDED, lasting=False)] * len(fills)
        outcome = self._split(targets, fills, ids, response)
        return [not_stored(outcome, response)] * len(fills) if isinstance(outcome, Uncacheable) else outcome

    def _split(
        self, targets: batches.Targets, fills: list[Fill], ids: list[bytes], response: OriginResponse
    ) -> list[Result] | Uncacheable:
        read, route = targets.read, targets.read.route
        batch, result = route.settings.batch, route.settings.result
        assert batch and route.canonical_id
        if response.status != 200 or response.verdict != "ok":
            return Uncacheable.STATUS
        life = lifetime(read, 200, response.headers, "ok", response.ended)
        if isinstance(life, Uncacheable):
            return life
        tagged = tags.of_response(response.headers)
        if len(tagged) > tags.MAX_TAGS + batch.max_ids:
            return Uncacheable.TOO_MANY_TAGS
        try:
            document = plain_body(response.headers, response.body) or b""
            envelope, items = batches.split(
                document, batch, route.canonical_id, result.field if result else ""
            )
            batches.check_whole(response.headers, set(ids), set(items))
        except batches.Unsplittable as error:
            if route.name not in self._reported:
                self._reported.add(route.name)
                details = {"route": route.name, "cause": str(error)}
                log.warning("a batch reply cannot be split into items", extra=details)
            return Uncacheable.UNSPLITTABLE
        if (sifted := sift(read, response, response.document())) is None:
            return Uncacheable.ECHO

        absent_life = lifetime(read, 404, response.headers, "not_found", response.ended)
        if isinstance(absent_life, Uncacheable) or (targets.may_omit_ids and any(f.read.id for f in fills)):
            absent_life = _NOT_KEPT
        fields = sifted.shared.without(_IS_OF_THE_WHOLE)
        # Items are stored without a coding, so they do not vary by it.
        headers = fields.headers()
        headers[b"vary"] = b",".join(set(headers.tokens(b"vary")) - {b"accept-encoding"})
        results: list[Result] = []
        for fill in fills:
            item = items.get(fill.read.id or b"")
            part = replace(response, fields=fields, headers=headers, body=item or b"")
            part_life = life if item else absent_life
            entry = make_entry(
                fill.read, part, part.document(), "ok" if item else "not_found", part_life, tagged
            )
            entry.envelope = envelope
            results.append(self._fetcher.store(fill, entry, part_life, headers))
        return results
