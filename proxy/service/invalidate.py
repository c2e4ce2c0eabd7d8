"""Invalidation: by a write that passes through, by a purge, and by the announcement of new ids."""

import asyncio
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from functools import partial

from proxy.clock import Clock
from proxy.fleet.base import ChangeLog
from proxy.metrics import Metrics
from proxy.model import Change, Entry
from proxy.origin.exchange import Exchange, OriginError, UploadError
from proxy.origin.limiter import Shed
from proxy.rules import labels
from proxy.rules.fields import Headers
from proxy.rules.reads import Read
from proxy.rules.routes import Route
from proxy.rules.writes import SAFE_METHODS, Effects, Write
from proxy.service.current import Current
from proxy.service.forward import Forwarder
from proxy.service.replies import Reply, as_failed, cache_status, failure
from proxy.service.write_replies import read_if_prompt

_FORWARDED, _PENDING = cache_status("fwd=method"), cache_status("fwd=method", "invalidation-pending")


class Invalidator:
    """Publishes changes to this pod and the fleet."""

    def __init__(
        self, forwarder: Forwarder, changes: ChangeLog, current: Current, metrics: Metrics, clock: Clock
    ) -> None:
        self._forwarder, self._changes, self._current = forwarder, changes, current
        self._metrics, self._clock = metrics, clock
        self._writing: dict[Write, asyncio.Future[None] | None] = {}
        """The writes under way, each with a future once somebody waits for it."""

    async def write(self, read: Read) -> Reply:
        """Forwards a write, and answers only once what it changed is invalidated."""
        request, route, write = read.request, read.route, Write(self._current.router, read)
        # A read that only claims to be a write must not get round the limiter.
        limited = request.method in SAFE_METHODS and route.configured and not route.shadow
        self._writing[write] = None
        try:
            try:
                response = await self._forwarder.send(route, request, limited, is_write=True)
                if response.stream:
                    await read_if_prompt(response, self._current.settings.memory.max_entry)
            except (OriginError, Shed) as error:
                reply = failure(route, as_failed(error), self._clock(), fallback=False).because(None)
                if isinstance(error, OriginError) and error.sent and not await self._unanswered(write):
                    reply.lines += _PENDING
                return reply
            except UploadError:
                # It failed, as the origin never had it all. Anybody can cause that, so no gate may suffer.
                if ended := write.effects(500, Headers(()), None):
                    await self._publish(Effects(ended.labels))
                raise
            except asyncio.CancelledError:  # a drain ran out of time
                await self._unanswered(write)
                raise
            stream = response.stream
            effects = write.effects(response.status, response.headers, None if stream else response.body)
            if effects and response.status in (202, 504):  # it may commit later
                effects.lag = max(effects.lag, self._current.settings.origin.timeout)
            lines = _FORWARDED if effects is None or await self._publish(effects) else _PENDING
        finally:
            if done := self._writing.pop(write):
                done.set_result(None)
        reply = response.reply(route, "bypass", lines, request.method == b"HEAD")
        if effects and stream and stream.length is None:
            reply.before_end = partial(self._after_stream, stream, effects)
        return reply

    async def settle(self) -> None:
        """Waits until the writes under way here have invalidated, and this pod has heard of the others'."""
        new_future = asyncio.get_running_loop().create_future
        if under_way := {write: done or new_future() for write, done in self._writing.items()}:
            self._writing.update(under_way)
            await asyncio.wait(under_way.values(), timeout=self._current.settings.origin.timeout)
        await self._changes.catch_up()

    async def end_entry(self, entry: Entry) -> None:
        """Ends an entry on every pod, with the others at its path."""
        await self._publish(Effects(set(entry.labels[:1])))

    async def purge(self, paths: Iterable[bytes], named: Iterable[int], soft: bool) -> bool:
        """Ends the paths and the labels, and tells whether the whole fleet has it."""
        found = set(named)
        for count, path in enumerate(paths, start=1):
            found.update(labels.of_target(self._current.router, path))
            if count % 200 == 0:
                await asyncio.sleep(0)
        self._metrics.count("invalidations_total")
        return await self._changes.publish(Change(self._clock(), tuple(found), soft=soft))

    async def announce(self, route: Route, ids: Iterable[bytes]) -> bool:
        effects = Effects(lag=route.settings.replica_lag)
        for id in ids:
            effects.exists(route, id)
        return await self._publish(effects)

    async def _after_stream(self, stream: Exchange, effects: Effects) -> None:
        """An origin that streams its reply may commit after the head, so it is heard out, client or not."""
        timeout = self._current.settings.origin.timeout
        try:
            stream.fail_after(0 if stream.is_stream else timeout)
            with suppress(OriginError):
                while await stream.read():
                    pass
        finally:
            if not stream.is_complete:
                effects.lag += timeout
            await self._publish(effects)

    async def _unanswered(self, write: Write) -> bool:
        """The origin may yet commit the write, so what is fetched in the meantime is not kept for long."""
        if (effects := write.effects(None, Headers(()), None)) is None:
            return True
        effects.lag += self._current.settings.origin.timeout
        return await self._publish(effects)

    def _publish(self, effects: Effects) -> Awaitable[bool]:
        self._metrics.count("invalidations_total")
        return self._changes.publish(effects.change(self._clock()))
