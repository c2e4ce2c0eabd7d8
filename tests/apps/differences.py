"""Compares an exchange through the proxy with the direct one, allowing what docs/conformance.md lists."""

import re

from tests.apps.visits import FILES

# The connection's own fields, the time, and the two that a cache adds.
_NOT_COMPARED = {
    "connection",
    "keep-alive",
    "transfer-encoding",
    "content-length",
    "date",
    "age",
    "cache-status",
}
_RANDOM = re.compile(r'(csrf":"|csrftoken=|sessionid=|session=|; expires=)[^;"]+')
_OF_THE_WHOLE = {"accept-ranges", "allow", "cache-control", "content-disposition", "etag", "last-modified"}


def comparable(exchange, base):
    """The status, the body and each header, without the address and what the shop draws at random."""
    seen = exchange.seen
    parts = {name: value for name, value in seen["headers"].items() if name not in _NOT_COMPARED}
    parts |= {"status": seen["status"], "body": seen["body"]}
    if exchange.method == "VISIT" and "Django REST framework" in seen["body"]:
        del parts["etag"]  # the page holds a new CSRF token each time
    return {name: _RANDOM.sub(r"\1", str(value).replace(base, "")) for name, value in parts.items()}


def unwanted(exchange, direct, proxied):
    """Each part that differs without a reason, with both its values."""
    if direct["status"] == "200" != proxied["status"]:
        direct = direct | _if_it_had_obeyed(exchange, direct)
    return {
        name: (str(direct.get(name))[:80], str(proxied.get(name))[:80])
        for name in sorted(direct.keys() | proxied.keys())
        if direct.get(name) != proxied.get(name) and not _is_allowed(exchange, name, direct, proxied)
    }


def _if_it_had_obeyed(exchange, direct):
    """Django ignores Range. Express ignores the validators of `fetch`, which adds `no-cache` to them."""
    for condition, validator in (("If-None-Match", "etag"), ("If-Modified-Since", "last-modified")):
        if condition in exchange.asked and exchange.asked[condition] == direct.get(validator):
            return {"status": "304", "body": "", "content-encoding": None}
    if "Range" not in exchange.asked:
        return {}
    size = len(FILES[exchange.path.removeprefix("/files/")])
    first, last = exchange.asked["Range"].removeprefix("bytes=").split("-")
    start, end = (int(first), int(last or size - 1)) if first else (size - int(last), size - 1)
    if start >= size:
        return {"status": "416", "content-range": f"bytes */{size}", "body": ""}
    part = {"content-range": f"bytes {start}-{end}/{size}", "body": direct["body"][start : end + 1]}
    return part | {"status": "206"}


def _is_allowed(exchange, name, direct, proxied):
    theirs, ours = direct.get(name), proxied.get(name)
    bodiless = exchange.method == "HEAD" or direct["status"] in ("304", "416")
    if name == "content-encoding":
        # A fill asks for gzip, and one for a range asks for plain bytes.
        return ours == "gzip" or (ours is None and "Range" in exchange.asked)
    if name == "vary":
        theirs, ours = (set(re.findall(r"[\w-]+", (value or "").lower())) for value in (theirs, ours))
        return ours in (theirs, theirs | {"accept-encoding"})
    if not bodiless or name in ("status", "content-range"):
        return False
    # Answers without a body are made from the whole response, so they have its fields.
    if name == "etag" and theirs:
        return ours == f"W/{theirs}"
    if theirs is None:
        return name in _OF_THE_WHOLE
    describes_a_body = name.startswith("content-") and name != "content-security-policy"
    return exchange.method != "HEAD" and describes_a_body and ours is None
