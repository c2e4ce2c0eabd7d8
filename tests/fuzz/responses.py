"""The origin's bytes: whatever the response lane takes, aiohttp reads in the same way. It loses no others."""

import asyncio
from contextlib import closing

from aiohttp.client_proto import ResponseHandler

from proxy.origin.aiohttp_adapter import head_of
from proxy.origin.lane import ResponseLane, Whole

SIZED = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 8\r\n\r\n" + b'{"id":7}'
_CHUNKED = b"HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n"
SEEDS = [
    SIZED,
    _CHUNKED + b"Connection: keep-alive\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n",
    # One repeated name and one trailer make as many names as there are lines in the head.
    _CHUNKED + b"Set-Cookie: a=1\r\nSet-Cookie: b=2\r\n\r\n0\r\nX-Sum: 1\r\n\r\n",
    b'HTTP/1.1 304 Not Modified\r\nETag: "a"\r\nContent-Length: 8\r\n\r\n',
    b"HTTP/1.1 204 No Content\r\nSet-Cookie: a=1\r\n\r\n",
]
WORDS = [
    *(b"\r\n", b"\r", b"\n", b" ", b"\t", b"\0", b"\xe9", b":", b";x", b"0", b"HTTP/1.1 ", SIZED),
    *(b"Connection: close\r\n", b"Proxy-Connection: close\r\n", b"Connection: Upgrade\r\nUpgrade: h2c\r\n"),
    *(b"Content-Length: 0\r\n", b"Transfer-Encoding: chunked\r\n", b"Set-Cookie: b=2\r\n", b"gzip, "),
]
FINDINGS = [_CHUNKED + b"\r\n0\r\nTransfer-Encoding: 1\r\n\r\n"]


def check(data):
    for cut in (len(data), data.find(b"\r\n\r\n") + 4, sum(data) % (len(data) + 1), len(data) - 1):
        lane, sent, taken = ResponseLane(), b"", None
        for piece in filter(None, (data[:cut], data[cut:])):
            sent += piece
            if (taken := lane.take(piece)) is not None:
                break
        if isinstance(taken, Whole):
            assert (taken.status, taken.reason, tuple(taken.fields.pairs), taken.body) == _as_aiohttp_reads(
                sent
            )
        else:
            assert b"".join(taken or lane.give_up()) == sent
        assert lane.take(SIZED) == ResponseLane().take(SIZED) != [SIZED]  # nothing is left over for the next


def _as_aiohttp_reads(data):
    with closing(asyncio.new_event_loop()) as loop:
        protocol = ResponseHandler(loop)
        protocol.set_response_params(
            read_until_eof=True, auto_decompress=False, max_line_size=1 << 16, max_field_size=1 << 16
        )
        protocol.data_received(data)
        message, payload = loop.run_until_complete(protocol.read())
        assert payload.is_eof() and not protocol.should_close
        return *head_of(message), payload.read_nowait()
