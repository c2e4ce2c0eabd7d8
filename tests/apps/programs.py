"""Installs and starts the shops, the proxy and the clients."""

import json
import os
import subprocess
import sys
import zlib
from contextlib import contextmanager
from pathlib import Path

from tests.conformance.suite import npm_packages
from tests.deploy.processes import accepts, free_port, run, serving, wait_until
from tests.deploy.tools import cached, installed
from tests.support.wire import Message

HERE = Path(__file__).parent
PYTHON_PACKAGES = (
    *("django==6.1.4", "djangorestframework==3.18.4", "gunicorn==27.0.1", "httpx==0.29.0"),
    *("fastapi==0.171.0", "itsdangerous==2.2.0", "uvicorn==0.59.1", "websockets==17.4"),
)
NPM_PACKAGES = (
    *("express@5.3.0", "compression@1.8.2", "cookie-session@2.1.1", "cors@2.8.6"),
    *("ws@8.23.4", "playwright-core@1.66.1"),
)


def _python():
    def install(directory):
        run(sys.executable, "-m", "venv", directory)
        run(directory / "bin/pip", "install", *PYTHON_PACKAGES)

    packages = zlib.crc32(" ".join(PYTHON_PACKAGES).encode())
    return cached(f"shops-{sys.implementation.cache_tag}-{packages:x}", install) / "bin/python"


def _node():
    return "env", f"NODE_PATH={npm_packages(*NPM_PACKAGES)}", installed("node", "Node.js 26")


@contextmanager
def _listening(port, *command, **options):
    with serving(*command, **options) as process:
        wait_until(lambda: accepts(port) or process.poll() is not None, f"port {port}")
        assert process.poll() is None, f"{command} ended"
        yield f"http://127.0.0.1:{port}"
        process.terminate()  # so that gunicorn takes its worker along
        process.wait()


def shop(framework, directory, ids="int"):
    """It keeps its database in the directory, and serves the files there. `ids` is int, uuid or slug."""
    port = free_port()
    if framework == "django":
        command = (_python(), "-m", "gunicorn", "--threads=4", f"--bind=127.0.0.1:{port}", "django_shop")
    elif framework == "fastapi":
        command = (
            _python(),
            "-m",
            "uvicorn",
            "--no-access-log",
            f"--port={port}",
            "--host=127.0.0.1",
            "fastapi_shop:app",
        )
    else:
        command = (*_node(), HERE / "shops/express_shop.cjs", str(port))
    settings = {"PYTHONPATH": str(HERE / "shops"), "SHOP_FILES": str(directory), "SHOP_IDS": ids}
    return _listening(port, *command, cwd=directory, env=os.environ | settings)


def wsgi(module, directory):
    """The application in that file, under gunicorn, with the directory to work in."""
    port, environment = free_port(), os.environ | {"PYTHONPATH": str(module.parent)}
    options = ("--threads=4", "--keep-alive=60", f"--bind=127.0.0.1:{port}")
    return _listening(
        port, _python(), "-m", "gunicorn", *options, module.stem, cwd=directory, env=environment
    )


def json_server(directory):
    (directory / "db.json").write_text('{"users": [], "posts": [], "comments": []}')
    port, program = free_port(), npm_packages("json-server@0.17.4") / "json-server/lib/cli/bin.js"
    flags = ("--quiet", "--host", "127.0.0.1", "--port", str(port))
    return _listening(port, installed("node", "Node.js 26"), program, *flags, "db.json", cwd=directory)


def proxy(origin, *flags):
    port = free_port()
    addresses = ("--origin", origin, "--listen", f"127.0.0.1:{port}", "--admin", "127.0.0.1:0")
    return _listening(port, sys.executable, "-m", "proxy", "run", *addresses, *flags)


@contextmanager
def client(name, directory):
    """A function from an order to the status, headers and body that the client saw."""
    if name == "curl":
        yield lambda order: _curl(order, directory)
        return
    if name == "httpx":
        command = (_python(), HERE / "clients/with_httpx.py")
    else:
        browser = [installed("chromium", "Debian's chromium package")] if name == "chromium" else []
        command = (*_node(), HERE / "clients/with_javascript.cjs", *browser)
    with serving(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def send(order):
            print(json.dumps(order), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        try:
            yield send
        finally:
            process.stdin.close()  # so that it closes the browser
            process.wait(30)


def _curl(order, directory):
    jar = directory / f"{order['base'].rpartition(':')[2]}-{order['user']}.cookies"
    body, is_head = directory / "body", order["method"] == "HEAD"
    body.write_bytes(b"")
    heads = run(
        *(installed("curl", "curl"), "-q", "--silent", "--show-error", "--noproxy", "*", "--max-time", "30"),
        *("--location", "--compressed", "--cookie", jar, "--cookie-jar", jar),
        *(["--head"] if is_head else ["--request", order["method"]]),
        *([] if order["body"] is None else ["--data-binary", "@-"]),
        *(f"-H{name}: {value}" for name, value in order["headers"].items()),
        *("--dump-header", "-", "--output", body, order["base"] + order["path"]),
        input=order["body"] or "",
    )
    line, *lines = heads.strip().split("\n\n")[-1].splitlines()
    head = Message(line, [text.partition(": ")[::2] for text in lines])
    headers = {name.lower(): head.get(name) for name, _ in head.fields}
    return {"status": head.status, "headers": headers, "body": "" if is_head else body.read_bytes().decode()}
