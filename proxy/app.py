"""Builds, starts, reloads and drains one process. The only place that wires parts together."""

import asyncio
import itertools
import logging
import time
import weakref
from operator import attrgetter
from threading import Thread
from typing import TYPE_CHECKING

from aiohttp import web

from proxy.clock import Clock
from proxy.config.document import ConfigError
from proxy.config.load import Sources
from proxy.config.schema import Settings
from proxy.config.units import Address
from proxy.config.watch import Watch
from proxy.deadlines import timeout_after
from proxy.fleet.base import ChangeLog, Fleet
from proxy.follow.watch import FollowerWatch
from proxy.front.admin import Admin
from proxy.front.listener import Listener
from proxy.front.port import Port
from proxy.gate.gates import Gates
from proxy.local import heap
from proxy.local.budget import Budget
from proxy.local.hot import HotKeys
from proxy.local.invalidations import InvalidationIndex
from proxy.local.memory import Memory
from proxy.logs import SILENT
from proxy.metrics import Metrics
from proxy.origin.client import OriginClient
from proxy.origin.guard import Guard
from proxy.rules.routes import Router
from proxy.service.cache import Cache
from proxy.service.current import Current
from proxy.service.dispatch import Service
from proxy.service.upstream import Upstream
from proxy.service.warm import Warmer
from proxy.service.warm_lists import WarmList, read_warm_lists
from proxy.tasks import Tasks

if TYPE_CHECKING:
    from proxy.identity.tokens import TokenVerifier

NEED_A_RESTART = ("listen", "admin.listen", "origin.url", "origin.ca_file", "redis")
_NOTE_HOT_EVERY = 10

log = logging.getLogger(__name__)


class App:
    """One running proxy."""

    address: Address
    admin_address: Address

    def __init__(self, sources: Sources, clock: Clock = time.time) -> None:
        self._files = Watch(sources)
        settings = self._files.load()
        self._warm_lists = read_warm_lists(settings)
        self.current = current = Current(settings, Router(settings))
        self.metrics, self.tasks = metrics, tasks = Metrics(clock), Tasks()
        index = InvalidationIndex(settings.memory.ttl)
        self.fleet = fleet = Fleet(ChangeLog(index))
        if settings.redis:
            from proxy.fleet.build import redis_fleet  # importing redis-py takes a tenth of a second

            self.fleet = fleet = redis_fleet(settings.redis, index, metrics, clock)
        self.cache = cache = Cache(Memory(settings.memory.size), index, HotKeys(), metrics)
        self.follower = FollowerWatch(fleet.changes, metrics, clock)
        self.gates = gates = Gates(fleet, self.follower, metrics, clock)
        client, guard = OriginClient(settings.origin, metrics), Guard(settings.origin, clock)
        self.upstream = upstream = Upstream(client, guard, Budget(settings.memory.buffers), current, clock)
        self.service = service = Service(current, cache, upstream, fleet, gates, metrics, tasks, clock)
        service.identifier.verifier = service.identifier.new_verifier(settings.identity)
        self._keys: asyncio.Task[None] | None = None
        self.port = Port(service, metrics, clock)
        cache.memory.buffered = lambda: (
            upstream.budget.used + service.batches.budget.used + self.port.held_bytes
        )
        guard.limiter.ceilings.descriptors = self.port.spare_descriptors
        self._warmer = Warmer(service, cache, fleet, client, tasks, clock)
        self.admin = Admin(service, self._warmer, gates, fleet, cache, metrics, clock, self.why_not_ready)
        self._admin = web.AppRunner(self.admin.app, access_log=None, logger=SILENT, shutdown_timeout=1)
        self._admin_listener = Listener(settings.admin.listen)
        self._upkeep = Tasks()
        self._warming: dict[str, tuple[WarmList, asyncio.Task[None]]] = {}
        self._starting, self._reloading = "starting", asyncio.Lock()
        fleet.changes.listeners.append(lambda _: self._follow_switch())
        self._watch()

    async def start(self) -> None:
        settings = self.current.settings
        try:
            await self._admin.setup()
            assert self._admin.server
            await self._admin_listener.open(self._admin.server)
            await self.fleet.start()
            self._apply(settings, self.current.router)
            await self.service.auditor.sharing.recall()
            listener = await self.port.listen(settings.listen)
        except BaseException:
            await self._release()
            raise
        self.address, self.admin_address = listener.address, self._admin_listener.address
        self._warmer.default_host = self.address.authority
        self._upkeep.spawn(self._become_ready())
        self._upkeep.spawn(self._tick())
        listening = {"listen": listener.name, "admin": self._admin_listener.name}
        log.info("listening", extra=listening | {"origin": settings.origin.url})

    async def stop(self, delay: float | None = None) -> None:
        drain = self.current.settings.drain
        log.info("draining")
        self.upstream.guard.drain()
        await self.port.drain(drain.delay if delay is None else delay, drain.timeout)
        await self._release()

    def why_not_ready(self) -> str:
        return "draining" if self.port.draining else self._starting

    async def reload(self) -> bool:
        """Takes the file anew, keeping the cache. A file that cannot be used changes nothing."""
        async with self._reloading:
            try:
                # Thousands of routes take a second or more, during which requests have to go on.
                with heap.lasting_objects():
                    loaded = await asyncio.to_thread(self._load)
                    self.upstream.client.read_ca_file()
            except (ConfigError, OSError) as error:
                self.metrics.count("config_reloads_total", "failed")
                log.error("keeping the old configuration", extra={"cause": str(error)})
                return False
            self._switch_to(*loaded)
        self.metrics.count("config_reloads_total", "ok")
        log.info("reloaded the configuration")
        return True

    def _load(self) -> tuple[Settings, Router, dict[str, WarmList], TokenVerifier | None]:
        settings, old, identifier = self._files.load(), self.current.settings, self.service.identifier
        if fixed := [name for name in NEED_A_RESTART if attrgetter(name)(settings) != attrgetter(name)(old)]:
            raise ConfigError(f"changing {', '.join(fixed)} needs a restart")
        is_same = settings.identity == old.identity
        verifier = identifier.verifier if is_same else identifier.new_verifier(settings.identity)
        return settings, Router(settings), read_warm_lists(settings), verifier

    def _switch_to(
        self,
        settings: Settings,
        router: Router,
        warm_lists: dict[str, WarmList],
        verifier: TokenVerifier | None,
    ) -> None:
        identifier, self._warm_lists = self.service.identifier, warm_lists
        if (settings.identity, router.shared_by) != (
            self.current.settings.identity,
            self.current.router.shared_by,
        ):
            identifier.sessions.clear()
        identifier.verifier = verifier
        self.service.tally.reconfigure(self.current.settings, settings)
        old = self.current.router  # which writes under way still use
        weakref.finalize(old, Thread(target=old.dismantle, daemon=True).start).atexit = False
        self._apply(settings, router)
        self._upkeep.spawn(self.service.auditor.sharing.recall())
        self._start_warming()

    def _apply(self, settings: Settings, router: Router) -> None:
        self.current.settings, self.current.router = settings, router
        names = [route.name for route in router.every_route]
        logging.getLogger("proxy").setLevel(settings.log.level.upper())
        self.metrics.declare_routes(names)
        self.cache.memory.limit, self.cache.index.trust_for = settings.memory.size, settings.memory.ttl
        self.upstream.budget.limit = settings.memory.buffers
        self.cache.memory.shrink(settings.memory.size)
        self.upstream.client.configure(settings.origin)
        self.upstream.guard.configure(settings.origin, names)
        self.follower.configure(settings, router)
        self.gates.configure([route.settings for route in router.gated], settings.database)
        self.service.auditor.sharing.apply()
        if self._keys:
            self._keys.cancel()
        if verifier := self.service.identifier.verifier:
            self._keys = self._upkeep.spawn(verifier.keep_fresh())
        self.port.configure(settings)
        self._follow_switch()

    def _follow_switch(self) -> None:
        enabled = self.current.settings.cache.enabled and bool(self.fleet.changes.switch.enabled)
        if enabled != self.current.enabled:
            self.current.enabled = enabled
            self.service.allow_repeats()
            log.warning("the cache is on" if enabled else "the cache is off")

    def _start_warming(self) -> None:
        for name, (warm_list, task) in list(self._warming.items()):
            if self._warm_lists.get(name) != warm_list:
                task.cancel()
                del self._warming[name]
        for name, warm_list in self._warm_lists.items():
            if name not in self._warming:
                self._warming[name] = warm_list, self._upkeep.spawn(self._warmer.look_after(name, warm_list))

    async def _become_ready(self) -> None:
        """A sidecar starts before its origin, and Redis may be down, so this waits only so long."""
        self._start_warming()
        try:
            async with timeout_after(self.upstream.client.reachable, self.current.settings.ready_timeout):
                await self._warmer.preload()
                while not (self.gates.ready and self._warmer.warmed >= self._warm_lists.keys()):
                    self._starting = "warming up" if self.gates.ready else "loading gates"
                    await asyncio.sleep(0.02)
        except TimeoutError:
            log.warning("ready without having finished", extra={"step": self._starting})
        finally:
            self._starting = ""

    async def _tick(self) -> None:
        for second in itertools.count(1):
            await asyncio.sleep(1)
            self.port.sweep()
            self.upstream.guard.tick()
            self.metrics.tick()
            self.follower.tick()
            self.cache.hot.tick()
            if not self._reloading.locked() and self._files.has_changed():
                self._upkeep.spawn(self.reload())
            if second % _NOTE_HOT_EVERY == 0:
                self._upkeep.spawn(self._warmer.note_hot())

    async def _release(self) -> None:
        await self._upkeep.cancel()
        self._admin_listener.close()
        await self._admin.cleanup()
        await self.gates.stop()
        await self.tasks.cancel()
        await self._warmer.note_hot()
        await self.fleet.stop()
        await self.upstream.client.close()

    def _watch(self) -> None:
        port, watch = self.port, self.metrics.watch
        watch("hottest_key_share", lambda: sum(share for _, share in self.cache.hot.shares(1)))
        watch("origin_in_flight", lambda: self.upstream.guard.limiter.in_flight)
        watch("origin_concurrency_limit", lambda: self.upstream.guard.limiter.limit.value)
        watch("origin_distressed", lambda: self.upstream.guard.limiter.limit.is_distressed)
        watch("queue_length", lambda: self.upstream.guard.limiter.queued)
        watch("breaker_open", self.upstream.guard.open_breakers)
        watch("flights", lambda: len(self.service.filler.flights))
        watch("memory_bytes", lambda: self.cache.memory.size)
        watch("memory_limit_bytes", lambda: self.cache.memory.limit)
        watch("memory_entries", lambda: len(self.cache.memory))
        watch("memory_evictions_total", lambda: self.cache.memory.evictions)
        watch(
            "buffered_bytes",
            lambda: {
                ("fills",): self.upstream.budget.used,
                ("batches",): self.service.batches.budget.used,
                ("slow_readers",): port.backlog.size,
            },
        )
        watch("tasks", lambda: len(asyncio.all_tasks()))
        watch("connections", lambda: len(port.connections))
        watch("cache_enabled", lambda: self.current.enabled)
        self.metrics.count("invalidations_total", by=0)
        self.metrics.count("redis_errors_total", "error", by=0)
        for result in ("ok", "failed"):
            self.metrics.count("config_reloads_total", result, by=0)
