"""Promise 2: a write ends every entry that shows what it changed, and leaves the rest."""

import asyncio
import gzip
import json
import sys
from compression import zstd

import brotli
import pytest

from proxy.local.invalidations import InvalidationIndex
from proxy.model import Request
from proxy.rules.fields import Headers
from proxy.rules.objects import MAX_OBJECTS
from proxy.rules.reads import classify
from proxy.rules.writes import Write
from tests.support.fleets import in_step, several, stored
from tests.support.origin import Say
from tests.support.routes import everything, product

ANN = {"username": "ann", "bio": ""}
HELLO = {"id": 701, "slug": "hello", "title": "Hello", "author": ANN}
OTHER = {"id": 702, "slug": "other", "title": "Other", "author": {"username": "bob", "bio": ""}}
BLOG = {
    "/api/posts": [HELLO, OTHER],
    "/api/posts?tag=none": [],
    "/api/posts/hello": HELLO,
    "/api/posts/hello/comments": [{"id": 9001, "text": "Hi"}],
    "/api/posts/hello/comments/9001": {"id": 9001, "text": "Hi"},
    "/api/posts/hello/stats": {"views": 1},
    "/api/posts/other": OTHER,
    "/api/posts/other/comments": [],
    "/api/posts/popular": {"results": [OTHER]},
    "/api/posts/new": None,
    "/api/feed": {"results": [HELLO]},
    "/api/search?q=other": {"posts": [OTHER]},
    "/api/users/ann": ANN,
    "/api/users/ann/posts": [HELLO],
    "/api/tags": ["a"],
}
LISTS = {"/api/posts", "/api/posts?tag=none", "/api/posts/popular"}
OF_HELLO = {target for target in BLOG if target.startswith("/api/posts/hello")}
SHOWING_HELLO = {"/api/posts/hello", "/api/feed", "/api/users/ann/posts"}
SEARCH = {"/api/search?q=other"}


def serve(origin, pages, reply=None):
    def handler(request):
        if request.method != "GET":
            return reply or Say(status=204)
        page = pages[request.target]
        return page if isinstance(page, Say) else Say({}, 404) if page is None else Say(page)

    origin.handler = handler


async def misses(pod, targets):
    return {target for target in targets if not (await pod.get(target)).is_hit}


@pytest.mark.parametrize(
    ("write", "reply", "ended"),
    [
        ("PUT /api/posts/hello", Say(HELLO), LISTS | OF_HELLO | SHOWING_HELLO | SEARCH),
        ("POST /api/posts/hello/like", Say({"post": HELLO}), LISTS | OF_HELLO | SHOWING_HELLO | SEARCH),
        ("DELETE /api/posts/hello", None, LISTS | OF_HELLO | SHOWING_HELLO | SEARCH),
        (
            "POST /api/posts/hello/comments",
            Say({"id": 9002, "author": ANN}, 201),
            LISTS | SHOWING_HELLO | SEARCH | {"/api/posts/hello/comments", "/api/posts/hello/stats"},
        ),
        (
            "POST /api/posts",
            Say(HELLO | {"id": 703, "slug": "new"}, 201),
            LISTS | {"/api/posts/new", "/api/feed", "/api/search?q=other", "/api/users/ann/posts"},
        ),
        (
            "POST /api/comments",
            Say({"id": 9003, "text": "Hi", "post_slug": "other"}, 201),
            {"/api/posts/other/comments", "/api/posts/hello/comments"},
        ),
        ("PUT /api/me", Say({"user": ANN}), SHOWING_HELLO | {"/api/posts", "/api/users/ann"}),
        ("POST /api/search", Say([HELLO]), {"/api/search?q=other"}),
        ("PUT /api/posts/hello", Say(status=422), set()),
    ],
)
async def test_what_a_write_ends(pods, origin, write, reply, ended):
    serve(origin, BLOG, reply)
    pod = await pods(everything())
    await misses(pod, BLOG)
    await pod.request(*write.split(), body="")
    assert await misses(pod, BLOG) == ended


POST = {"id": 701, "title": "Hello", "body": "Words", "author": {"id": 31}}
SUMMARIES = {"data": [{"id": 702, "title": "Other", "createdAt": 1}]}


@pytest.mark.parametrize(
    ("target", "page", "write", "reply", "is_ended"),
    [
        ("/feed", SUMMARIES, "POST /posts", POST, True),
        ("/feed", SUMMARIES, "POST /orders", {"id": 5, "sum": 1, "paid": 0, "createdAt": 1}, False),
        ("/feed", SUMMARIES, "POST /login", None, False),
        ("/feed", SUMMARIES, "POST /posts/701/publish", None, True),
        ("/feed", {"data": []}, "PATCH /posts/701", POST, True),
        ("/me/likes", SUMMARIES, "POST /posts/701/publish", POST, True),
        ("/tags/chess/posts", [], "PATCH /posts/701", POST, True),
        ("/tags/chess/blog-posts", [], "DELETE /blog_posts/701", None, True),
        ("/tags", [{"name": "a", "postsCount": 1}], "DELETE /posts/701", None, True),
        ("/users/ann", {"id": 31, "num_posts": 1}, "POST /posts", POST, True),
        ("/users/32", {"id": 32, "num_posts": 1}, "POST /posts", POST, False),
        ("/users/32", {"data": {"id": 32, "reply_count": 1}}, "DELETE /replies/701", None, True),
        ("/users/32", {"id": 32, "post_count": 1}, "POST /posts/701/like", None, False),
        ("/users/32", {"id": 32, "following_count": 1}, "PUT /users/31/follow", None, True),
        ("/users/32/starred", [], "POST /repos/31/unstar", None, True),
        ("/comments/9", {"id": 9, "postId": 701}, "DELETE /posts/701", None, True),
        ("/comments/9", {"id": 9, "postId": 701}, "PATCH /posts/701", POST, False),
        ("/posts/702", {"id": 702}, "POST /posts/bulk-update", {"updated": 5}, True),
        ("/posts/702", {"id": 702}, "POST /posts", POST, False),
        ("/shelves/1", Say('{\n  "book" : {\n    "id" : 701\n  }\n}'), "PUT /books/701", None, True),
    ],
)
async def test_what_changes_without_holding_the_written_object(
    pods, origin, target, page, write, reply, is_ended
):
    serve(origin, {target: page}, reply and Say(reply))
    pod = await pods(everything())
    await pod.get(target)
    await pod.request(*write.split(), body="")
    assert bool(await misses(pod, [target])) == is_ended


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_million_writes_leave_unrelated_entries_in_bounded_memory(pods, origin, clock):
    pages = {f"/products/p{id}": {"id": f"p{id}"} for id in range(200)}
    serve(origin, pages)
    pod = await pods(everything(ttl="1h"))
    await misses(pod, pages)
    router, blocks = pod.app.current.router, []
    for id in range(1_000_000):
        read = classify(router, Request(b"PUT", b"/orders/%d" % id, (), ()))[0]
        effects = Write(router, read).effects(200, Headers(()), b'{"id":%d,"sum":1,"paid":true}' % id)
        await pod.app.fleet.changes.publish(effects.change(clock()))
        if id % 10_000 == 0:
            blocks.append(sys.getallocatedblocks())
            await asyncio.sleep(0)
    assert not await misses(pod, pages)
    assert max(blocks[50:]) < 1.05 * max(blocks[:20])


async def test_a_purge_follows_the_same_rules_on_every_pod(fleet, origin, redis_server):
    serve(origin, BLOG)
    writer, reader = await several(fleet, 2, everything())
    await misses(writer, BLOG)
    await stored(redis_server, len(BLOG), "shop:all:*")
    await writer.purge(paths=["/api/posts/hello"])
    await in_step(reader)
    assert await misses(reader, BLOG) == LISTS | OF_HELLO | SHOWING_HELLO | SEARCH | {"/api/posts/new"}
    await reader.purge(objects=["BOB"])
    assert await misses(reader, BLOG) == {
        "/api/posts",
        "/api/posts/other",
        "/api/posts/popular",
        "/api/search?q=other",
    }


@pytest.mark.parametrize(
    ("coding", "pack"), [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstd.compress)]
)
async def test_compressed_bodies_are_looked_into(pods, origin, coding, pack):
    def packed(value):
        return Say(pack(json.dumps(value).encode()), headers={"Content-Encoding": coding})

    pages = {"/feed": packed([{"id": "café"}]), "/news": packed([{"id": "tea"}])}
    serve(origin, pages, packed({"id": "Café"}))
    pod = await pods(everything())
    await misses(pod, pages)
    await pod.request("PUT", "/me", body="")
    assert await misses(pod, pages) == {"/feed"}


async def test_a_body_with_too_many_objects_is_ended_by_any_write(pods, origin):
    pages = {
        f"/{count}/rows": [{"id": id} for id in range(count)]
        for count in (MAX_OBJECTS, MAX_OBJECTS + 1, 40_000)
    }
    serve(origin, pages)
    pod = await pods(everything())
    await misses(pod, pages)
    await pod.request("PUT", "/products/39999")
    assert await misses(pod, pages) == {f"/{MAX_OBJECTS + 1}/rows", "/40000/rows"}
    assert await pod.metric("entries_ended_total", route="all", rule="large-body") == 2


async def test_a_fetch_in_flight_that_holds_the_written_object_is_not_kept(start, origin):
    serve(origin, BLOG)
    pod, held = await start(everything()), origin.hold()
    early = pod.start_get("/api/feed")
    await origin.saw(1)
    origin.stop_holding()
    await pod.request("PUT", "/api/posts/hello")
    late = pod.start_get("/api/feed")
    await pod.waiting(2)
    held.set()
    assert (await early).cache_status.endswith("superseded")
    assert "stored" in (await late).cache_status


async def test_a_route_can_opt_out_and_the_count_shows_which_rule_costs(pods, origin):
    serve(origin, BLOG)
    pod = await pods(everything(name="feed", path="/api/feed", related_writes=False), everything())
    await misses(pod, BLOG)
    await pod.request("PUT", "/api/posts/hello")
    assert "/api/feed" not in await misses(pod, BLOG)
    counts = {
        rule: await pod.metric("entries_ended_total", rule=rule)
        for rule in ("path", "ancestor", "below", "object")
    }
    assert counts == {"path": 1, "ancestor": 3, "below": 3, "object": 1}
    await pod.request("PUT", "/api/feed")
    assert await misses(pod, ["/api/feed"])


async def test_an_entry_that_is_also_in_redis_is_counted_once(fleet, origin, redis_server):
    pod = await fleet(product())
    await pod.get("/products/1")
    await stored(redis_server)
    await pod.request("PUT", "/products/1")
    await pod.get("/products/1")
    assert await pod.metric("entries_ended_total") == 1


async def test_id_fields_say_what_identifies_an_object(pods, origin):
    pages = {"/shelf": [{"isbn": "978-1", "id": 5}]}
    serve(origin, pages, Say({"isbn": "978-1"}))
    pod = await pods(everything(path="/shelf", id_fields=["isbn"]))
    await misses(pod, pages)
    await pod.request("DELETE", "/other/5")
    assert not await misses(pod, pages) - {"/shelf"}
    await pod.request("PUT", "/books/current")
    assert await misses(pod, pages) == {"/shelf"}


async def test_unrelated_purges_leave_entries_that_nobody_asked_for_meanwhile(pods, origin, monkeypatch):
    monkeypatch.setattr(InvalidationIndex.__init__, "__defaults__", (500,))
    serve(origin, BLOG)
    pod = await pods(everything())
    await misses(pod, BLOG)
    await pod.purge(paths=["/api/tags"])
    for start in range(0, 3000, 50):
        await pod.purge(paths=[f"/orders/o{number}" for number in range(start, start + 50)])
    assert await misses(pod, BLOG) == {"/api/tags", "/api/feed"}  # nothing says that a feed holds no orders


async def test_tags_can_use_the_reply_and_the_query(pods, origin):
    pages = {
        f"/products/{id}?lang={lang}": {"brand": {"id": f"b{id}"}} for id in (1, 2) for lang in ("de", "en")
    }
    pod = await pods(
        product(tags=["brand:{reply.brand.id}", "lang:{query.lang}"]),
        {"name": "rename", "path": "/rename", "invalidates": ["brand:{reply.key}"]},
        {"name": "translate", "path": "/translate", "invalidates": ["lang:{query.to}"]},
    )
    for write, reply, ended in (
        ("/rename", Say({"key": "b1"}), {"/products/1?lang=de", "/products/1?lang=en"}),
        ("/translate?to=de", None, {"/products/1?lang=de", "/products/2?lang=de"}),
        ("/rename", None, set(pages)),  # the reply does not say which brand
    ):
        serve(origin, pages, reply)
        await misses(pod, pages)
        await pod.request("POST", write, body="")
        assert await misses(pod, pages) == ended


async def test_the_cors_flag_for_credentials_is_no_credential(pods, origin):
    serve(origin, {"/a": Say(headers={"Access-Control-Allow-Credentials": "true"})})
    pod = await pods(everything())
    assert [await misses(pod, ["/a"]) for _ in range(2)] == [{"/a"}, set()]


async def test_cache_tags_is_read(pods, origin):
    pages = {
        "/a": Say(headers={"Cache-Tags": "/books/1,/books"}),
        "/b": Say(headers={"Cache-Tags": "node:1 node:2"}),
    }
    serve(origin, pages)
    pod = await pods(everything())
    await misses(pod, pages)
    await pod.purge(tags=["/books", "node:2"])
    assert await misses(pod, pages) == set(pages)


async def test_result_can_test_that_a_field_is_absent(pods, origin):
    pages = {
        "/a": {"data": 1},
        "/b": {"errors": []},
        "/c": {"errors": [{"message": "no"}]},
        "/d": Say("<html>"),
    }
    serve(origin, pages)
    pod = await pods(everything(result={"field": "errors", "ok": [None]}))
    await misses(pod, pages)
    assert await misses(pod, pages) == {"/c", "/d"}


@pytest.mark.parametrize(("kind", "survives"), [("text/plain", True), ("application/json", False)])
async def test_a_body_in_an_unknown_coding_is_ended_by_any_write_only_if_it_is_json(
    pods, origin, kind, survives
):
    origin.handler = lambda _: Say(b"packed", headers={"Content-Encoding": "lz4", "Content-Type": kind})
    pod = await pods(everything())
    await pod.get("/notes/1")
    await pod.request("PUT", "/orders/2", body="{}")
    assert (await pod.get("/notes/1")).is_hit is survives
