"""The configuration's JSON Schema."""

from typing import Any

from proxy.config.schema import Settings

_VARIABLE = {"type": "string", "pattern": r"\$\{"}


def json_schema() -> dict[str, Any]:
    schema = Settings.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        for name, setting in section["properties"].items():
            about = {key: setting.pop(key) for key in ("description", "default") if key in setting}
            setting.pop("title", None)
            if "$ref" in setting:
                about.pop("default", None)
            elif _may_be_number_or_choice(setting):
                setting = {"anyOf": [*setting.get("anyOf", [setting]), _VARIABLE]}
            section["properties"][name] = about | setting
    del schema["required"]  # flags and variables can supply the origin
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema | {"title": "Seawall"}


def _may_be_number_or_choice(setting: dict[str, Any]) -> bool:
    choices = setting.get("anyOf", [setting])
    return any(
        choice.get("type") in ("integer", "number", "boolean") or "enum" in choice for choice in choices
    )
