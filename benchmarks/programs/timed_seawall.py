"""`seawall` with a stopwatch on the garbage collector. The first argument names the result's file."""

import gc
import mmap
import sys
import time

from proxy.cli import main


def record_longest_pause(path: str) -> None:
    # A mapped double costs no system call, and the harness can read and zero it at any time.
    with open(path, "r+b") as file:
        longest = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
    began = 0.0

    def observe(phase: str, _: dict[str, int]) -> None:
        nonlocal began
        if phase == "start":
            began = time.perf_counter()
        else:
            longest[0] = max(longest[0], time.perf_counter() - began)

    gc.callbacks.append(observe)


if __name__ == "__main__":
    record_longest_pause(sys.argv.pop(1))
    main()
