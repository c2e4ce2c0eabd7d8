"""Runs commands and loopback servers for a test."""

import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.message import Message
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_ports_given: set[int] = set()


class Answer(NamedTuple):
    status: int
    headers: Message
    body: bytes


def run(*command: str | Path, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT} | options)
    assert done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}"
    return done.stdout


@contextmanager
def serving(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen]:
    """The server's output goes to pytest, which shows it when the test fails."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port() -> int:
    """Never the same one twice, since a port may be chosen long before its server binds it."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.1)


def fetch(port: int, path: str, **options: Any) -> Answer:
    try:
        response = _DIRECT.open(
            urllib.request.Request(f"http://127.0.0.1:{port}{path}", **options), timeout=10
        )
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Answer(response.status, response.headers, response.read())


def answers(port: int, path: str) -> bool:
    try:
        return fetch(port, path).status == 200
    except OSError:
        return False


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
