"""What a proxy process is using, from Linux's /proc."""

from pathlib import Path


def memory_mib(pod, field="VmRSS"):
    """VmRSS is the resident size now, and VmHWM its peak."""
    status = Path(f"/proc/{pod.process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def open_files(pod):
    return len(list(Path(f"/proc/{pod.process.pid}/fd").iterdir()))
