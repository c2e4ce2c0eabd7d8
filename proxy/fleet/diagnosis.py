"""Tries a Redis as a pod would use it, and says what to mend. It writes nothing."""

import re
import time

from proxy.config.redis import RedisSettings
from proxy.fleet.base import Unavailable
from proxy.fleet.discovery import Discovery
from proxy.fleet.link import PATIENT, Link
from proxy.fleet.wire import Command
from proxy.metrics import Metrics

_TRY = """
local reply = redis.pcall(unpack(ARGV))
if type(reply) == 'table' and reply.err then return {0, reply.err} end
return {1, reply}
"""
_ADVICE = {
    "password_file": "put the password in that file",
    "WRONGPASS|invalid (username-)?password|NOAUTH|Authentication required|AUTH .* without": (
        "check the user and the password in redis.url or redis.password_file"
    ),
    "no permissions|NOPERM": "give the user the ACL in docs/redis.md",
    "mismatch": "set redis.tls_name to a name that the certificate has",
    "certificate verify failed": "set redis.ca_file to the authority that signed the server's certificate",
    "certificate required": "set redis.cert_file and redis.key_file",
    "Cluster mode is not enabled|cluster support disabled": "take +cluster out of redis.url",
    "unknown command .SENTINEL": "name the Sentinels in redis.url, or take +sentinel out of it",
    "unknown command .EVAL": "if this is a Sentinel, use redis+sentinel://; otherwise Lua has to be allowed",
    "SELECT is not allowed": "take the database number out of redis.url, as a Cluster has only 0",
    "no Sentinel knows": "check the master's name in redis.url",
}
_OTHERWISE = "check the address in redis.url, and whether the server expects TLS (rediss://)"


async def diagnose(settings: RedisSettings) -> list[str]:
    """One sentence for each fault in the connection, the topology, the rights or the eviction policy."""
    discovery = Discovery(settings)
    link = Link(discovery, PATIENT, Metrics(time.time))
    key = f"{settings.namespace}:{{{settings.namespace}}}:check"  # on the server of the change log
    try:
        await link.connect(("MGET", key))
        await link.execute("XREAD", "COUNT", 1, "STREAMS", key, "$")
        return [*await _rights(link, key), *await _eviction(link, key)]
    except Unavailable as error:
        advice = next(
            (text for sign, text in _ADVICE.items() if re.search(sign, str(error), re.I)), _OTHERWISE
        )
        return [f"Redis cannot be used ({str(error).rstrip('.')}): {advice}"]
    finally:
        await link.close()
        await discovery.close()


def _harmless_commands(key: str) -> list[Command]:
    """Each command of the scripts, in a form that changes nothing. Redis checks rights before arguments."""
    return [
        *((name, key) for name in ("GET", "STRLEN", "DEL", "ZCARD")),
        *((name, key, 0) for name in ("HGET", "HMGET", "HDEL", "ZREM", "PEXPIRE")),
        *(
            (name, key, 0, 0)
            for name in ("XRANGE", "XREVRANGE", "ZCOUNT", "ZRANGEBYSCORE", "ZREMRANGEBYSCORE")
        ),
        ("SET", key, "", "XX"),
        ("ZADD", key, "XX", 0, ""),
        ("HSET", key, "field", "value", "no value"),
        ("XADD", key, "no id", "field", "value"),
        ("TIME",),
        ("INFO", "server"),
    ]


async def _rights(link: Link, key: str) -> list[str]:
    commands = _harmless_commands(key)
    replies = await link.pipeline([("EVAL", _TRY, 1, key, *command) for command in commands])
    errors = {
        str(command[0]): reply[1] for command, reply in zip(commands, replies, strict=True) if not reply[0]
    }
    problems = []
    if refused := [name for name, error in errors.items() if re.search(rb"user executing|ACL|NOPERM", error)]:
        rights = " ".join(f"+{name.lower()}" for name in refused)
        problems.append(f"the Redis user lacks rights: grant it {rights}")
    if unknown := [name for name, error in errors.items() if b"unknown" in error.lower()]:
        problems.append(
            f"Redis does not offer {', '.join(unknown)} to scripts: enable what is renamed or disabled"
        )
    if any(b"READONLY" in error for error in errors.values()):
        problems.append("redis.url names a read-only replica: name the master, or use redis+sentinel://")
    return problems


async def _eviction(link: Link, key: str) -> list[str]:
    allowed, text = await link.execute("EVAL", _TRY, 1, key, "INFO", "memory")
    memory = dict(re.findall(r"(\w+):(\S+)", text.decode())) if allowed else {}
    problems = []
    if memory.get("maxmemory") == "0":
        problems.append("Redis has no maxmemory, so entries can use up its host's memory: set one")
    policy = memory.get("maxmemory_policy", "")
    if policy == "noeviction" or policy.endswith("random"):
        harm = "stops sharing new entries" if policy == "noeviction" else "can evict the change log"
        problems.append(f"with the policy {policy}, a full Redis {harm}: set maxmemory-policy allkeys-lru")
    return problems
