"""Builds the Dockerfile with buildah on Debian and conda-forge's Python, and runs it as the manifests do."""

import json
import os
import re
import ssl
import sys
from pathlib import Path

import pytest

from tests.deploy.manifests import EXAMPLE, pod_spec, sidecar
from tests.deploy.pods import environment_of
from tests.deploy.processes import answers, fetch, free_port, run, serving, wait_until
from tests.deploy.tools import cached, installed, tool

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

# Runs "$@" as process 1, with nothing writable: no /tmp and no /dev/shm.
SANDBOX = """
root=$1 user=$2 config=$3; shift 3
mkdir -p "$root/etc/seawall"
mount --bind "$root" "$root"
mount -o remount,bind,ro "$root"
mount -o bind,ro "$config" "$root/etc/seawall"
mount --bind /dev/null "$root/dev/null"
mount -t proc proc "$root/proc"
exec chroot --userspec="$user" --groups= "$root" env -i "$@"
"""


def bootstrap(directory: Path) -> None:
    debootstrap = installed("debootstrap", "Debian's debootstrap")
    run(debootstrap, "--variant=minbase", "--include=ca-certificates", "bookworm", directory)


@pytest.fixture
def image(tmp_path):
    """The built image's file system and its configuration."""
    if os.geteuid() != 0:
        pytest.fail(
            "debootstrap and buildah's chroot isolation need root: run this check with sudo", pytrace=False
        )
    storage = (f"--root={tmp_path}/images", f"--runroot={tmp_path}/run", "--storage-driver=vfs")

    def buildah(*arguments):
        return run(installed("buildah", "Debian's buildah"), *storage, *arguments).strip()

    try:
        base = buildah("from", "scratch")
        buildah("add", base, cached("bookworm", bootstrap), "/")
        buildah("add", base, tool("python3").parents[1], "/usr/local")  # Debian 12's own is too old
        buildah("commit", "--rm", base, "base")
        # pip in the build trusts what this host trusts, for networks that reach PyPI through a mirror.
        trust = f"--volume={ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
        buildah(
            "build",
            "--isolation=chroot",
            "--pull-never",
            trust,
            "--build-arg=BASE=base",
            "--tag=seawall",
            ".",
        )
        config = json.loads(buildah("inspect", "--type=image", "seawall"))["OCIv1"]["config"]
        yield Path(buildah("mount", buildah("from", "--pull-never", "seawall"))), config
    finally:
        buildah("rm", "--all")
        buildah("rmi", "--all", "--force")


def test_the_image_serves_a_hit_unprivileged_and_read_only_and_its_hook_drains_it(image):
    root, config = image
    (container,) = pod_spec(sidecar(), "shop")["initContainers"]
    shop, redis, public, admin = (free_port() for _ in range(4))
    environment = (
        *config["Env"],
        *map("=".join, environment_of(container, {"app": "shop", "pod-template-hash": "5d59d67564"}).items()),
        *(f"SEAWALL_LISTEN=127.0.0.1:{public}", f"SEAWALL_ADMIN=127.0.0.1:{admin}"),
        *(f"SEAWALL_ORIGIN=http://127.0.0.1:{shop}", f"SEAWALL_REDIS=redis://127.0.0.1:{redis}"),
    )
    contained = (
        "unshare",
        "--mount",
        "--pid",
        "--kill-child",
        "sh",
        "-ec",
        SANDBOX,
        "sh",
        root,
        config["User"],
        EXAMPLE,
    )
    redis_server = installed("redis-server", "Debian's redis-server")
    with (
        serving(redis_server, "--bind", "127.0.0.1", "--port", str(redis), "--save", ""),
        serving(sys.executable, "-m", "proxy.demo.shop", "--listen", f"127.0.0.1:{shop}"),
        serving(*contained, *environment, *config["Entrypoint"], *container["args"]) as sandbox,
    ):
        wait_until(lambda: answers(shop, "/healthz") and answers(admin, "/readyz"), "readiness")
        miss, hit = fetch(public, "/products/1"), fetch(public, "/products/1")
        assert (hit.status, hit.body) == (200, miss.body)
        assert "; hit" in hit.headers["Cache-Status"]
        # The gate is built by a child process, which must manage without a writable directory too.
        assert b'seawall_gate_ready{gate="product"} 1' in fetch(admin, "/metrics").body

        (pid,) = Path(f"/proc/{sandbox.pid}/task/{sandbox.pid}/children").read_text().split()
        status = Path(f"/proc/{pid}/status").read_text()
        assert re.search(r"^Uid:(\t65532){4}$", status, re.MULTILINE)
        assert re.search(r"^CapEff:\t0+$", status, re.MULTILINE)
        assert re.search(r"^NSpid:.*\t1$", status, re.MULTILINE)
        assert os.statvfs(f"/proc/{pid}/root").f_flag & os.ST_RDONLY

        inside = (
            "nsenter",
            f"--target={pid}",
            "--pid",
            "--mount",
            "--root",
            "--setuid=65532",
            "--setgid=65532",
        )
        run(*inside, "env", "-i", *environment, *container["startupProbe"]["exec"]["command"])
        run(*inside, *container["lifecycle"]["preStop"]["exec"]["command"])
        wait_until(lambda: fetch(admin, "/readyz").status == 503, "the drain", seconds=3)
        assert fetch(public, "/products/1").status == 200
        assert sandbox.wait(30) == 0
