"""`seawall cache`: the kill switch."""

import click

from proxy.cli.admin_client import AdminClient, with_admin_client


@click.command("cache")
@click.argument("action", type=click.Choice(["on", "off", "status"]))
@with_admin_client
def command(admin: AdminClient, action: str) -> None:
    """Turn caching on or off on every pod, or show which it is.

    While it is off, every request is forwarded. The limiter stays on, and writes still invalidate.
    """
    if action == "status":
        reply = admin.call("GET", "/cache")
    else:
        reply = admin.call("PUT", "/cache", {"enabled": action == "on"})
    click.echo("The cache is on." if reply["enabled"] else "The cache is off.")
