"""Sends each order on standard input with httpx, and prints what came back. Each user has a cookie jar."""

import json
import sys
from collections import defaultdict

import httpx

users = defaultdict(lambda: httpx.Client(follow_redirects=True, trust_env=False, timeout=30))
for order in map(json.loads, sys.stdin):
    try:
        response = users[order["base"], order["user"]].request(
            order["method"], order["base"] + order["path"], headers=order["headers"], content=order["body"]
        )
        seen = {"status": response.status_code, "headers": dict(response.headers), "body": response.text}
    except httpx.HTTPError as error:
        seen = {"status": 0, "headers": {}, "body": repr(error)}
    print(json.dumps(seen), flush=True)
