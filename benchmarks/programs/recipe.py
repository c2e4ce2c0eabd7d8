"""The usual aiohttp cache: `web.Application`, one Redis GET for each request, labelled metrics, uvloop."""

import sys
import time

import uvloop
from aiohttp import ClientSession, web
from prometheus_client import Counter, Histogram
from redis.asyncio import Redis

REQUESTS = Counter("requests", "Requests.", ["route", "outcome"])
DURATION = Histogram("duration_seconds", "Time to answer.", ["route"])


async def application(origin_url: str, redis_url: str) -> web.Application:
    origin, redis = ClientSession(origin_url), Redis.from_url(redis_url)

    async def product(request: web.Request) -> web.Response:
        began, key, outcome = time.perf_counter(), f"product:{request.match_info['id']}", "hit"
        if (body := await redis.get(key)) is None:
            async with origin.get(request.path) as response:
                body, outcome = await response.read(), "miss"
            await redis.set(key, body, ex=3600)
        REQUESTS.labels("product", outcome).inc()
        DURATION.labels("product").observe(time.perf_counter() - began)
        return web.Response(body=body, content_type="application/json")

    app = web.Application()
    app.router.add_get("/products/{id}", product)
    return app


if __name__ == "__main__":
    port, *urls = sys.argv[1:]
    loop = uvloop.new_event_loop()
    web.run_app(application(*urls), host="127.0.0.1", port=int(port), access_log=None, loop=loop)
