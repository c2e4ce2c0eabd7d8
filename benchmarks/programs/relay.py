"""The least that aiohttp needs to forward a request: `web.Server` and a `ClientSession` on uvloop."""

import asyncio
import sys

import uvloop
from aiohttp import ClientSession, DummyCookieJar, TCPConnector, web
from yarl import URL


async def serve(port: int, origin_url: str) -> None:
    origin = ClientSession(
        connector=TCPConnector(limit=0), cookie_jar=DummyCookieJar(), auto_decompress=False
    )

    async def relay(request: web.BaseRequest) -> web.Response:
        url = URL(origin_url + request.raw_path, encoded=True)
        body = await request.read() if request.body_exists else None
        async with origin.request(request.method, url, headers=request.headers, data=body) as response:
            return web.Response(status=response.status, headers=response.headers, body=await response.read())

    server = await asyncio.get_running_loop().create_server(
        web.Server(relay, access_log=None), "127.0.0.1", port
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2]))
