"""A sample origin that knows nothing of caching. Run it with `python -m proxy.demo.shop`."""

import asyncio
import contextlib
import re
import signal
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, NamedTuple

import click
import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.config.units import Address, parse_address
from proxy.demo.database import Database, PoolExhausted, Row

PAGE_SIZE = 20
MAX_BATCH = 1000

_ID = "[0-9]{1,18}"  # what fits SQLite's integers
_ITEM = f"/products/{{id:{_ID}}}"
_COLUMNS = "id, name, price_cents"
_DATABASE = web.AppKey("database", Database)

Amount = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
routes = web.RouteTableDef()


class Shop(NamedTuple):
    """The running shop."""

    url: str
    database: Database


class ProductChange(msgspec.Struct):
    """The body of a change to a product."""

    name: str | None = None
    price_cents: Amount | None = None


class NewProduct(msgspec.Struct):
    """The body of a creation."""

    name: str = "New product"
    price_cents: Amount = 999
    stock: Amount = 0


class StockChange(msgspec.Struct):
    """The body of a change to the stock."""

    stock: Amount


@routes.get("/products")
async def list_products(request: web.Request) -> web.Response:
    if "ids" not in request.query:
        return _json(
            await _query(request, f"SELECT {_COLUMNS} FROM products ORDER BY id DESC LIMIT {PAGE_SIZE}")
        )
    ids = ",".join(request.query.getall("ids")).split(",")
    if len(ids) > MAX_BATCH or not all(re.fullmatch(_ID, id) for id in ids):
        raise web.HTTPBadRequest(text=f"ids must be up to {MAX_BATCH} integers with commas between them")
    marks = ",".join("?" * len(ids))
    return _json(await _query(request, f"SELECT {_COLUMNS} FROM products WHERE id IN ({marks})", ids))


@routes.post("/products")
async def create_product(request: web.Request) -> web.Response:
    new = await _body(request, NewProduct)
    sql = f"INSERT INTO products (name, price_cents, stock) VALUES (?, ?, ?) RETURNING {_COLUMNS}"
    [created] = await _query(request, sql, msgspec.structs.astuple(new))
    response = _json(created, status=201)
    response.headers["Location"] = f"/products/{created['id']}"
    return response


@routes.get(_ITEM)
async def get_product(request: web.Request) -> web.Response:
    return _json(await _product(request, f"SELECT {_COLUMNS} FROM products WHERE id = ?"))


@routes.put(_ITEM)
async def change_product(request: web.Request) -> web.Response:
    change = await _body(request, ProductChange)
    sql = (
        "UPDATE products SET name = coalesce(?, name), price_cents = coalesce(?, price_cents) "
        f"WHERE id = ? RETURNING {_COLUMNS}"
    )
    return _json(await _product(request, sql, change.name, change.price_cents))


@routes.delete(_ITEM)
async def delete_product(request: web.Request) -> web.Response:
    await _product(request, "DELETE FROM products WHERE id = ? RETURNING id")
    return web.Response(status=204)


@routes.get(f"{_ITEM}/stock")
async def get_stock(request: web.Request) -> web.Response:
    return _json(await _product(request, "SELECT id, stock FROM products WHERE id = ?"))


@routes.put(f"{_ITEM}/stock")
async def change_stock(request: web.Request) -> web.Response:
    change = await _body(request, StockChange)
    sql = "UPDATE products SET stock = ? WHERE id = ? RETURNING id, stock"
    return _json(await _product(request, sql, change.stock))


@routes.get(f"{_ITEM}/reviews")
async def get_reviews(request: web.Request) -> web.Response:
    sql = "SELECT stars, text FROM products LEFT JOIN reviews ON product_id = id WHERE id = ?"
    rows = await _query(request, sql, [request.match_info["id"]])
    if not rows:
        raise web.HTTPNotFound(text="no such product")
    return _json([row for row in rows if row["stars"] is not None])


@routes.get("/users/me")
async def get_user(request: web.Request) -> web.Response:
    """Any token will do, and is the user's name."""
    name = request.headers.get("Authorization", "").rpartition(" ")[2]
    if not name or not name.isascii():
        raise web.HTTPUnauthorized(
            text="send Authorization: Bearer NAME", headers={"WWW-Authenticate": "Bearer"}
        )
    [user] = await _query(request, "SELECT ? AS name", [name])
    return _json(user)


@routes.get("/internal/product-ids")
async def list_product_ids(request: web.Request) -> web.Response:
    rows = await _query(request, "SELECT id FROM products")
    return web.Response(text="".join(f"{row['id']}\n" for row in rows))


@routes.get("/internal/stats")
async def get_stats(request: web.Request) -> web.Response:
    """Queries that ran, and those that got no connection."""
    database = request.app[_DATABASE]
    return _json({"queries": database.queries, "refused": database.refused})


@routes.get("/healthz")
async def get_health(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except PoolExhausted:
        return _json({"error": "the database's connection pool is exhausted"}, status=500)
    except web.HTTPError as error:
        response = _json({"error": error.text}, status=error.status)
        response.headers.merge(error.headers)
        return response


async def _query(request: web.Request, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
    return await request.app[_DATABASE].query(sql, parameters)


async def _product(request: web.Request, sql: str, *values: object) -> Row:
    """The one row of a statement whose last parameter is the path's id."""
    rows = await _query(request, sql, [*values, request.match_info["id"]])
    if not rows:
        raise web.HTTPNotFound(text="no such product")
    return rows[0]


async def _body[Body](request: web.Request, shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise web.HTTPBadRequest(text=str(error)) from None


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value) + b"\n", status=status, content_type="application/json"
    )


@contextlib.asynccontextmanager
async def open_shop(address: Address) -> AsyncIterator[Shop]:
    with contextlib.closing(Database()) as database:
        app = web.Application(middlewares=[_errors_as_json])
        app[_DATABASE] = database
        app.add_routes(routes)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, *address, backlog=1024).start()
            bound = Address(address.host, runner.addresses[0][1])
            yield Shop(f"http://{bound.authority}", database)
        finally:
            await runner.cleanup()


async def _serve(address: Address) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with open_shop(address) as shop:
        click.echo(f"The sample shop is at {shop.url}")
        await stop.wait()


@click.command()
@click.option("--listen", type=parse_address, default="127.0.0.1:8000", show_default=True, metavar="ADDR")
def main(listen: Address) -> None:
    """Runs the sample shop. Its data lives in memory."""
    try:
        asyncio.run(_serve(listen))
    except OSError as error:
        raise click.ClickException(f"cannot listen: {error.strerror}") from None


if __name__ == "__main__":
    main()
