"""`seawall demo`: shows the three failures with and without Seawall."""

import asyncio

import click


@click.command("demo")
@click.option("--once", is_flag=True, help="Exit after the drills instead of serving.")
@click.option("--redis", "redis_url", metavar="URL", help="Use this Redis, under a new namespace demo-*.")
def command(once: bool, redis_url: str | None) -> None:
    """See three cache failures, with and without Seawall.

    Starts a sample shop and the proxy, runs the drills, then keeps serving.
    """
    # Imported here so that `seawall --help` does not load a web server.
    from proxy.demo.process import DemoError
    from proxy.demo.run import run_demo

    try:
        finished = asyncio.run(run_demo(once, redis_url))
    except DemoError as error:
        raise click.ClickException(str(error)) from None
    if not finished:
        raise click.Abort
