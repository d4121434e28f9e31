"""What the page's form is made from: the registry's methods and the settings that lanes share."""

from typing import Any

from decoding import Settings, limits
from decoding.methods import METHODS
from decoding.methods.method import Method


def catalogue() -> dict[str, Any]:
    """assets/page/catalogue.d.ts gives its shape."""
    shared = _fields(Settings.model_json_schema())
    return {
        "methods": {name: _describe(method) for name, method in METHODS.items()},
        "shared": {name: field for name, field in shared.items() if name not in ("methods", "lanes")},
        "maxLanes": limits.MAX_LANES,
        "maxPromptCharacters": limits.MAX_PROMPT_CHARACTERS,
    }


def _describe(method: type[Method]) -> dict[str, Any]:
    return {
        "label": method.label,
        "about": method.about,
        "colour": method.colour,
        "isDefault": method.default,
        "onPage": method.on_page,
        "hasDraft": method().drafts_with is not None,
        "options": _fields(method.model_json_schema()),
    }


def _fields(schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each field's JSON Schema. An optional one is described by the type that it has when it is set."""
    return {name: field.get("anyOf", [{}])[0] | field for name, field in schema["properties"].items()}
