"""Routes that many tests use."""


def everything(**settings):
    return {"name": "all", "path": "/{path:path}", "ttl": 60, "jitter": 0} | settings


def product(**settings):
    return {
        "name": "product",
        "path": "/products/{id}",
        "id": {"type": "int", "min": 1},
        "ttl": 60,
        "jitter": 0,
    } | settings
