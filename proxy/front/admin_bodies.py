"""The bodies that the admin API takes."""

import asyncio
import codecs
from typing import Annotated

from aiohttp import web
from pydantic import ConfigDict, Field, StrictBool, StrictInt, ValidationError

from proxy.config.base import HeaderName, HeaderValue, Section
from proxy.config.units import Rate
from proxy.front.admin_access import Refused
from proxy.front.limits import MAX_HEADERS, MAX_TARGET
from proxy.rules.path_lists import parse_path

MAX_BODY = 1 << 20
MAX_ITEMS = 10_000
_BODY_TIMEOUT = 30

Names = Annotated[list[Annotated[str, Field(min_length=1)]], Field(max_length=MAX_ITEMS)]


class Purge(Section):
    """What `POST /purge` ends."""

    paths: Names = []
    tags: Names = []
    users: Names = []
    objects: Names = []
    routes: Names = []
    all: StrictBool = False
    soft: StrictBool = False


class Ids(Section):
    """Ids that now exist."""

    model_config = ConfigDict(coerce_numbers_to_str=False)
    ids: list[StrictInt | str] = Field(max_length=MAX_ITEMS)


class Warm(Section):
    """Paths to load."""

    paths: Names
    headers: dict[HeaderName, HeaderValue] = {}
    rate: Rate = 50


class Switch(Section):
    """A throw of the kill switch."""

    enabled: StrictBool


class Inspect(Section):
    """The request whose entries are wanted."""

    url: str = Field(max_length=MAX_TARGET)
    headers: dict[HeaderName, HeaderValue] = Field({}, max_length=MAX_HEADERS)


async def read_body[B: Section](request: web.Request, model: type[B]) -> B:
    try:
        async with asyncio.timeout(_BODY_TIMEOUT):
            return model.model_validate_json((await request.read()).removeprefix(codecs.BOM_UTF8))
    except OSError:
        raise Refused(408, f"The body did not arrive whole within {_BODY_TIMEOUT} s.") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise Refused(400, f"{'.'.join(map(str, first['loc'][:2])) or 'body'}: {first['msg']}") from None


def as_targets(texts: list[str], field: str = "paths") -> list[str]:
    try:
        return [parse_path(text) for text in texts]
    except ValueError as error:
        raise Refused(400, f"{field}: {error}") from None
