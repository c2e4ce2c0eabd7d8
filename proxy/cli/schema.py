"""`seawall schema`."""

import json

import click

from proxy.config.json_schema import json_schema


@click.command("schema")
def command() -> None:
    """Print the configuration's JSON Schema, for editors."""
    click.echo(json.dumps(json_schema(), indent=2))
