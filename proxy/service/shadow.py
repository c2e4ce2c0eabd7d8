"""Shadow mode: forwards every read unchanged, and counts what the route would have done."""

import logging

from proxy.model import Entry
from proxy.origin.exchange import OriginError
from proxy.origin.limiter import Shed
from proxy.rules.documents import plain_body
from proxy.rules.fields import Headers, parse_head
from proxy.rules.reads import Read
from proxy.service.core import Core
from proxy.service.fetch import conclude
from proxy.service.forward import send_unchanged
from proxy.service.read import Reader
from proxy.service.replies import Reply, cache_status, failure
from proxy.service.upstream import Answer

_WRONG = ("differs", "wrong_rejection")
_LOG_EVERY = 10.0

log = logging.getLogger(__name__)


class Shadow:
    def __init__(self, core: Core, reader: Reader) -> None:
        self._core, self._reader = core, reader
        self._logged_at: dict[tuple[str, str], float] = {}

    async def answer(self, read: Read) -> Reply:
        core, route, request = self._core, read.route, read.request
        now, began = core.clock(), core.ledger.position
        entry = None if read.bypass or read.batch else core.find(read, now)
        try:
            answer = await send_unchanged(core, route, request, limited=False, wants_body=lambda _: True)
        except (OriginError, Shed) as error:
            return failure(route, error, core.clock(), fallback=False)

        unknown = bool(route.gate and read.id is not None and not core.gates.knows(route.gate, read.id))
        if read.refusal or unknown:
            result = "wrong_rejection" if answer.verdict == "ok" else "rejected"
            if unknown and answer.verdict == "ok":
                await self._reader.learn(read)
        elif read.bypass or read.batch:
            result = "bypass"
        elif entry and now < entry.expires:
            entry.uses += 1
            # A write that passed meanwhile explains a difference.
            result = "differs" if _differs(read, entry, answer) and core.admits(entry, route, now) else "hit"
        else:
            result = "miss"
            if request.method == b"GET":
                conclude(core, read, answer, began)
        self._count(read, result, now)
        lines = cache_status("fwd=bypass", f"shadow-{result.replace('_', '-')}")
        return answer.reply(route, "bypass", lines, bodiless=request.method == b"HEAD")

    def _count(self, read: Read, result: str, now: float) -> None:
        kind = (read.route.name, result)
        self._core.metrics.count("shadow_total", *kind)
        if result in _WRONG and now > self._logged_at.get(kind, 0) + _LOG_EVERY:
            self._logged_at[kind] = now
            path = read.target.partition(b"?")[0].decode("latin-1")
            log.warning(
                "a shadow route would have been wrong",
                extra={"route": kind[0], "result": result, "path": path},
            )


def _differs(read: Read, entry: Entry, answer: Answer) -> bool:
    if answer.verdict == "error" or answer.status in (206, 304, 416):
        return False
    if answer.status != entry.status:
        return True
    if read.request.method == b"HEAD" or answer.body == entry.body:
        return False
    headers = Headers(parse_head(entry.head))
    stored, fresh = plain_body(headers, entry.body), plain_body(answer.headers, answer.body)
    same_coding = answer.headers.get(b"content-encoding") == headers.get(b"content-encoding")
    return same_coding if stored is None or fresh is None else stored != fresh
