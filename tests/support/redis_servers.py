"""Real Redis servers, each a child process on a free loopback port."""

import shutil
import signal
import socket
import subprocess
import time

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def redis_server_program():
    program = shutil.which("redis-server")
    if program is None:
        pytest.exit(
            "redis-server is not on PATH. Use tests/run, which installs it, or install it yourself.", 2
        )
    return program


class RedisServer:
    def __init__(self, directory, *options):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.options, self.port = directory, options, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(
            "127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 0), socket_timeout=5
        )
        self.process = None

    def start(self):
        command = [
            redis_server_program(),
            "--port",
            self.port,
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            *self.options,
        ]
        self.process = subprocess.Popen(
            list(map(str, command)), cwd=self.directory, stdout=subprocess.DEVNULL
        )
        while self.process.poll() is None:
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return self
            except OSError:
                time.sleep(0.005)
        raise RuntimeError(f"redis-server exited with {self.process.returncode}")

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.client.close()
        if self.process:
            self.process.kill()
            self.process.wait()
