"""Log lines: JSON for machines, plain text on a terminal. Values are escaped in both."""

import json
import logging
import sys
from datetime import UTC, datetime

_STANDARD = vars(logging.makeLogRecord({})).keys() | {"message", "asctime"}

# For aiohttp's servers, whose messages quote the bytes they could not parse. Those may be a credential.
SILENT = logging.Logger("aiohttp", logging.CRITICAL)


class _Formatter(logging.Formatter):
    def __init__(self, readable: bool) -> None:
        super().__init__()
        self._readable = readable

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        details = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._readable:
            pairs = "".join(f" {name}={json.dumps(value, default=str)}" for name, value in details.items())
            return f"{time[11:19]} {level:<7} {message}{pairs}\n{trace}".rstrip()
        line = {"time": time, "level": level, "message": message, **details}
        return json.dumps(line | {"exception": trace} if trace else line, default=str)


def configure_logging() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(readable=sys.stderr.isatty()))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
