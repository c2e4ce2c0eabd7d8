"""HTTP/1.1 on plain sockets, so that a test sees and controls every byte."""

import asyncio
import json
import socket
import struct
from dataclasses import dataclass


@dataclass
class Message:
    line: str
    fields: list
    body: bytes = b""

    def all(self, name):
        return [value for other, value in self.fields if other.lower() == name.lower()]

    def get(self, name, default=None):
        return ", ".join(self.all(name)) if self.all(name) else default

    @property
    def status(self):
        return int(self.line.split(" ")[1])

    @property
    def method(self):
        return self.line.split(" ")[0]

    @property
    def target(self):
        return self.line.split(" ")[1]

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def cache_status(self):
        return self.get("Cache-Status", "")

    @property
    def is_hit(self):
        return "seawall; hit" in self.cache_status


def pairs(headers):
    return list(headers.items()) if isinstance(headers, dict) else list(headers or ())


def as_bytes(body):
    if isinstance(body, dict | list):
        body = json.dumps(body)
    return body.encode() if isinstance(body, str) else body


def head(line, fields):
    return "".join([f"{line}\r\n", *(f"{name}: {value}\r\n" for name, value in fields), "\r\n"]).encode(
        "latin-1"
    )


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def request_bytes(method, target, headers=None, body=None):
    fields = pairs(headers)
    if not any(name.lower() == "host" for name, _ in fields):
        fields.insert(0, ("Host", "shop.test"))
    if body is not None:
        fields.append(("Content-Length", len(as_bytes(body))))
    return head(f"{method} {target} HTTP/1.1", fields) + as_bytes(b"" if body is None else body)


async def read_head(reader):
    line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
    return Message(
        line, [(name, value.strip(" \t")) for name, _, value in (text.partition(":") for text in lines)]
    )


async def read_chunk(reader):
    size = int(await reader.readuntil(b"\r\n"), 16)
    return (await reader.readexactly(size + 2))[:-2]


async def read_body(reader, message, until_close=False):
    if message.get("Transfer-Encoding"):
        while piece := await read_chunk(reader):
            message.body += piece
    elif message.get("Content-Length"):
        message.body = await reader.readexactly(int(message.get("Content-Length")))
    elif until_close:
        message.body = await reader.read()
    return message


class Client:
    """One connection."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    @classmethod
    async def open(cls, port):
        return cls(*await asyncio.open_connection("127.0.0.1", port, limit=1 << 20))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.close()

    def write(self, data):
        self.writer.write(data)

    def send(self, method, target, headers=None, body=None):
        self.write(request_bytes(method, target, headers, body))

    async def head(self):
        return await read_head(self.reader)

    async def response(self, method="GET"):
        message = await self.head()
        if method == "HEAD" or message.status < 200 or message.status in (204, 304):
            return message
        return await read_body(self.reader, message, until_close=True)

    async def request(self, method, target, headers=None, body=None):
        self.send(method, target, headers, body)
        return await self.response(method)

    async def rest(self):
        """Everything until the connection ends, however it ends."""
        data = b""
        try:
            while piece := await self.reader.read(1 << 16):
                data += piece
        except ConnectionError:
            pass
        return data

    def reset(self):
        self.writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        self.writer.transport.abort()

    def close(self):
        self.writer.close()


async def request(port, method, target, headers=None, body=None):
    async with await Client.open(port) as client:
        return await client.request(method, target, headers, body)


async def until(condition, seconds=15):
    """Waits for a state that has no event to wait on. The condition may be a coroutine function."""
    async with asyncio.timeout(seconds):
        while not (value := await result if asyncio.iscoroutine(result := condition()) else result):
            await asyncio.sleep(0.002)
    return value
