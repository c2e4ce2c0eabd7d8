"""Calls the admin API for the shell commands.

It uses http.client, which starts fast and pays no heed to proxy variables.
"""

import contextlib
import functools
import http.client
import json
import re
import select
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import click

from proxy.terminal import printable

CONNECT_TIMEOUT = 5.0
REPLY_TIMEOUT = 30.0
MAX_ITEMS = 10_000
MAX_ITEM_BYTES = 900_000  # leaves room for the rest of a 1 MiB body

# SEAWALL_ADMIN is also where the proxy listens, so it may name every interface.
_WILDCARDS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_JSON = "application/json"


class Refusal(click.ClickException):
    """The admin API answered with a problem."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class AdminClient:
    """One pod's admin API."""

    def __init__(self, address: str, token: str | None) -> None:
        try:
            url = urlsplit(address if "://" in address else f"http://{address}")
            host, port = url.hostname or "", url.port
            if url.scheme not in ("http", "https") or "@" in url.netloc or re.search(r"\s", address):
                raise ValueError(address)
            if port is None and "://" not in address:
                raise ValueError(address)
        except ValueError:
            message = "must be an address such as 127.0.0.1:9090, or a URL without credentials"
            raise click.BadParameter(message, param_hint="--admin") from None
        if token and not re.fullmatch(r"[!-~]+", token):
            raise click.BadParameter("must be visible ASCII without spaces", param_hint="--token")
        self._address = address
        self._secure = url.scheme == "https"
        self._host = _WILDCARDS.get(host, host)
        self._port = port or (443 if self._secure else 80)
        self._prefix = url.path.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def call(self, method: str, path: str, body: object = None, timeout: float | None = REPLY_TIMEOUT) -> Any:
        with self._connection(timeout) as connection:
            self._send_json(connection, method, path, body)
            return self._decode(self._response(connection).read())

    def check(self, path: str) -> None:
        """Raises unless the path answers 200."""
        with self._connection(REPLY_TIMEOUT) as connection:
            connection.request("GET", self._prefix + path)
            self._response(connection)

    def change_fleet(self, path: str, bodies: Iterable[object]) -> list[Any]:
        """Posts every body, even when only this pod gets them so far: it passes them on when it can."""
        replies, lagging = [], None
        for body in bodies:
            try:
                replies.append(self.call("POST", path, body))
            except Refusal as refusal:
                if refusal.status != 503:
                    raise
                lagging = refusal
        if lagging:
            raise lagging
        return replies

    def follow(self, path: str, body: object) -> Iterator[Any]:
        """Posts, and yields each JSON line of the reply as it comes."""
        with self._connection(timeout=None) as connection:
            self._send_json(connection, "POST", path, body)
            yield from map(self._decode, self._response(connection))

    def upload(self, path: str, chunks: Iterable[bytes], headers: Mapping[str, str]) -> Any:
        """If `chunks` raises, the closing chunk is never sent, so the proxy knows the body is cut off."""
        with self._connection(timeout=None) as connection:
            connection.putrequest("PUT", self._prefix + path)
            for name, value in {**self._headers, **headers, "Transfer-Encoding": "chunked"}.items():
                connection.putheader(name, value)
            connection.endheaders()
            with contextlib.suppress(ConnectionError):  # the proxy has hung up, and may have said why
                for chunk in chunks:
                    if self._has_answered(connection):
                        break
                    connection.send(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                else:
                    connection.send(b"0\r\n\r\n")
            return self._decode(self._response(connection).read())

    @contextlib.contextmanager
    def _connection(self, timeout: float | None) -> Iterator[http.client.HTTPConnection]:
        kind = http.client.HTTPSConnection if self._secure else http.client.HTTPConnection
        with contextlib.closing(kind(self._host, self._port, timeout=CONNECT_TIMEOUT)) as connection:
            try:
                connection.connect()
            except OSError as error:
                raise click.ClickException(
                    f"cannot reach the admin API at {self._address}: {error.strerror or error}. "
                    "Is Seawall running? --admin or SEAWALL_ADMIN says where."
                ) from None
            connection.sock.settimeout(timeout)
            try:
                yield connection
            except (OSError, http.client.HTTPException) as error:
                reason = printable(str(error))
                raise click.ClickException(f"no complete answer from {self._address}: {reason}") from None

    def _send_json(
        self, connection: http.client.HTTPConnection, method: str, path: str, body: object
    ) -> None:
        content = None if body is None else json.dumps(body)
        connection.request(method, self._prefix + path, content, self._headers | {"Content-Type": _JSON})

    def _has_answered(self, connection: http.client.HTTPConnection) -> bool:
        # TLS makes a socket readable for reasons of its own.
        return not self._secure and bool(select.select([connection.sock], [], [], 0)[0])

    def _response(self, connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
        response = connection.getresponse()
        if response.getheader("Cache-Status") or response.getheader("Proxy-Status"):
            raise click.ClickException(
                f"{self._address} is a proxy's public port; --admin needs the admin port"
            )
        if response.status == 200:
            return response
        try:
            detail = printable(json.loads(response.read())["detail"])
        except ValueError, TypeError, KeyError:
            raise click.ClickException(
                f"{self._address} answered {response.status}; is it Seawall's admin port?"
            ) from None
        if response.status == 401:
            detail += " (give it with --token or SEAWALL_ADMIN_TOKEN)"
        raise Refusal(response.status, detail)

    def _decode(self, content: bytes) -> Any:
        try:
            return json.loads(content)
        except ValueError:
            raise click.ClickException(
                f"{self._address} did not answer in JSON; is it Seawall's admin port?"
            ) from None


def with_admin_client(function: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `--admin` and `--token`, and passes it an AdminClient first."""

    @click.option(
        "--admin",
        default="127.0.0.1:9090",
        envvar="SEAWALL_ADMIN",
        metavar="ADDR",
        show_default=True,
        show_envvar=True,
        help="The address or URL of any pod's admin port.",
    )
    @click.option("--token", envvar="SEAWALL_ADMIN_TOKEN", show_envvar=True, help="The admin API's token.")
    @functools.wraps(function)
    def command(admin: str, token: str | None, **options: object) -> None:
        function(AdminClient(admin, token), **options)

    return command


def in_batches(items: Iterable[str]) -> Iterator[list[str]]:
    """Splits items so that each part fits in one call."""
    batch: list[str] = []
    size = 0
    for item in items:
        item_size = len(json.dumps(item)) + len(", ")
        if batch and (len(batch) == MAX_ITEMS or size + item_size > MAX_ITEM_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item_size
    if batch:
        yield batch
