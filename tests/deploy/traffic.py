"""Keep-alive clients behind a Service: a new connection goes to any endpoint, and an open one stays put."""

import http.client
import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

CLIENTS = 12


@contextmanager
def traffic(endpoints: list[int]) -> Iterator[Counter]:
    """Counts, once the block ends, each status and each failure. No request is tried twice."""
    results: Counter = Counter()
    stop = threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        # Spread evenly at first, so that every pod has connections to get rid of.
        firsts = itertools.islice(itertools.cycle(list(endpoints)), CLIENTS)
        clients = [pool.submit(_client, first, endpoints, stop) for first in firsts]
        try:
            yield results
        finally:
            stop.set()
    for client in clients:
        results.update(client.result())


def _client(port: int, endpoints: list[int], stop: threading.Event) -> Counter:
    results: Counter = Counter()
    while not stop.is_set():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=15)
        try:
            while not stop.is_set():
                # Hits, misses, and reads with credentials, which need the origin to the last moment.
                headers = {"Authorization": "Bearer user"} if random.random() < 0.2 else {}
                connection.request("GET", f"/products/{random.randint(1, 1000)}", headers=headers)
                response = connection.getresponse()
                response.read()
                results[response.status] += 1
                if response.will_close:
                    break
                time.sleep(0.005)
        except (OSError, http.client.HTTPException) as error:
            results[type(error).__name__] += 1
        connection.close()
        port = random.choice(list(endpoints))
    return results
