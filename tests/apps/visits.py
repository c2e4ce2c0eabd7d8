"""What the clients do in the shop. Most reads come twice, so that the second may be a hit."""

import json
from typing import NamedTuple

MANUAL = "".join(f"{number}. Fill the kettle.\n" for number in range(400))
FILES = {
    "manual.txt": MANUAL,
    "large.txt": MANUAL * 300,  # more than the proxy stores
    "page.html": '<!doctype html><link rel="icon" href="data:,"><body>Shop<script src="page.js"></script>',
    "page.js": "document.body.append(' is open')",
}


class Exchange(NamedTuple):
    method: str
    path: str
    asked: dict
    seen: dict
    """The response's status, headers and decoded body."""


class Visit:
    def __init__(self, send, base):
        self._send, self.base, self.exchanges = send, base, []

    def __call__(self, method, path, headers=None, body=None, user="guest"):
        headers = headers or {}
        if isinstance(body, dict):
            headers, body = headers | {"Content-Type": "application/json"}, json.dumps(body)
        order = {"base": self.base, "user": user, "method": method, "path": path}
        seen = self._send(order | {"headers": headers, "body": body})
        self.exchanges.append(Exchange(method, path, headers, seen))
        return seen

    def twice(self, *order, **more):
        self(*order, **more)
        return self(*order, **more)


def shopping(visit):
    visit("POST", "/reset")
    visit("HEAD", "/products/1")
    product = visit.twice("GET", "/products/1")
    assert "kettle" in product["body"]
    visit.twice("GET", "/products/1", {"If-None-Match": product["headers"].get("etag", '"none"')})
    visit("PATCH", "/products/1", body={"name": "Kännchen"})
    assert json.loads(visit.twice("GET", "/products/1")["body"])["name"] == "Kännchen"
    for language in ("de", "fr", "de"):
        assert visit("GET", "/products/2", {"Accept-Language": language})["status"] == 404
    visit.twice("GET", "/products")
    assert visit("POST", "/products", body={"name": "cup"})["status"] == 201
    for path in ("/products/2", "/products", "/products?q=a%2Fb+c&q=%C3%A9", "/products?q=a/b%2Bc&q=%C3%A9"):
        visit.twice("GET", path)
    visit("DELETE", "/products/2")
    for path in ("/products/2", "/products/x", "/products/1/", "/moved", "/events"):
        visit.twice("GET", path)
    visit("PUT", "/tenant", body={})
    assert (
        visit("POST", "/upload", {"Content-Type": "application/octet-stream"}, MANUAL * 300)["status"] == 200
    )


def being_told_apart(visit):
    tokens = {}
    assert visit.twice("GET", "/me")["status"] == 401
    for user in ("ann", "bob"):
        tokens[user] = json.loads(visit("POST", "/login", body={"name": user}, user=user)["body"])["csrf"]
    for user in ("ann", "bob", "ann"):
        assert user in visit("GET", "/me", user=user)["body"]
        assert user in visit("GET", "/me", {"Authorization": f"Token {user}"})["body"]
        for path in ("/tenant", "/offers"):
            assert user in visit("GET", path, {"X-Tenant": user})["body"]
    visit("GET", "/me", {"Authorization": "Token eve"})
    visit("POST", "/logout", user="bob")  # which Django refuses without the CSRF token
    assert visit("POST", "/logout", {"X-CSRFToken": tokens["ann"]}, user="ann")["status"] == 204
    for user in ("ann", "guest"):
        assert visit("GET", "/me", user=user)["status"] == 401
    for site in ("http://a.test", "http://b.test", "http://c.test", "http://a.test"):
        visit("OPTIONS", "/products/1", {"Origin": site, "Access-Control-Request-Method": "PATCH"})
        visit("GET", "/products/1", {"Origin": site})
        visit("GET", "/offers", {"Origin": site})


def downloading(visit):
    for path in ("/files/manual.txt", "/files/large.txt"):
        visit.twice("GET", path, {"Range": "bytes=100-199"})
        whole = visit.twice("GET", path)
        assert whole["body"].startswith(MANUAL)
        modified = whole["headers"]["last-modified"]
        visit("HEAD", path)
        visit("GET", path, {"If-Modified-Since": modified})
        visit("GET", path, {"Range": "bytes=-50", "If-Range": modified})
        visit("GET", path, {"Range": "bytes=99999999-"})


def chatting(visit):
    messages = ["hello", "größer", MANUAL * 30]
    seen = visit("WEBSOCKET", "/echo", body=[*messages, "bye"])
    assert (seen["status"], seen["body"]) == (4000, messages)


def browsing(visit):
    """Each page is opened and then reloaded."""
    assert visit("VISIT", "/files/page.html")["body"] == "Shop is open"
    for path in ("/products/1", "/moved"):
        assert "It boils" in visit("VISIT", path)["body"]


def meeting_a_bug(visit):
    """It comes last, since uvicorn then drops the connection unannounced."""
    assert visit("GET", "/broken")["status"] == 500
