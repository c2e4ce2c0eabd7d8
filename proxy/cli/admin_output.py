"""How the admin commands show tables, counts and progress."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the admin API's reply as it is.")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Plain columns that are never wrapped or shortened, so that grep and awk can read them."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        click.echo("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


@contextlib.contextmanager
def progress(label: str, total: int | None, *, in_bytes: bool = False) -> Iterator[Callable[[int], None]]:
    """Gives a function that advances a bar on standard error, which is shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return

    # rich takes longer to import than most of these commands take to run.
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn() if in_bytes else bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(label, total=total)
        yield lambda amount: display.advance(task, amount)


def duration(seconds: float) -> str:
    minutes = seconds / 60
    return (
        f"{seconds:.0f}s" if minutes < 2 else f"{minutes:.0f}m" if minutes < 120 else f"{minutes / 60:.0f}h"
    )
