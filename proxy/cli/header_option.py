"""The option `-H`, for the commands that stand in for a client."""

import re
from collections.abc import Callable

import click

_HEADER = re.compile(r"\s*([!#$%&'*+.^_`|~0-9A-Za-z-]+)\s*:(.*)")


def header_option[F: Callable[..., None]](help: str) -> Callable[[F], F]:
    """Passes the command `headers`, a list of names and values."""
    return click.option(
        "-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'", callback=_parse, help=help
    )


def _parse(context: click.Context, option: click.Parameter, lines: tuple[str, ...]) -> list[tuple[str, str]]:
    fields = [(found[1], found[2].strip()) for found in map(_HEADER.fullmatch, lines) if found]
    if len(fields) < len(lines):
        raise click.BadParameter("must look like 'Name: value'", param_hint="-H")
    return fields
