"""The flags that several subcommands share."""

import argparse
from typing import TYPE_CHECKING, Any

from pydantic.fields import FieldInfo

from decoding.options import Options
from decoding.progress import Progress
from decoding.settings import Settings, setting_fields

if TYPE_CHECKING:
    from decoding.race.engine import Engine


def add_models(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("models", "A preset, or your own by Hub id or folder. Default: by machine.")
    group.add_argument("--preset", metavar="NAME", help="A bundled preset, or one that `tune` saved.")
    group.add_argument("--target", metavar="ID", help="The large model.")
    group.add_argument("--draft", metavar="ID", help="The small model that guesses. It may replace a preset's.")
    group.add_argument("--pard", metavar="ID", help="A PARD checkpoint, or an adapter file for the draft. It may too.")


def load_engine(arguments: argparse.Namespace, progress: Progress) -> "Engine":
    from decoding import load

    return load(
        arguments.preset, target=arguments.target, draft=arguments.draft, pard=arguments.pard, progress=progress
    )


def add_options(parser: argparse.ArgumentParser, options: type[Options], title: str, *, defaults: bool) -> None:
    """One flag for each field. The values stay text: `options` converts and checks them."""
    group = parser.add_argument_group(title)
    for name, field in _fields(options).items():
        flag, text = "--" + name.replace("_", "-"), field.description or ""
        if name == "lanes":
            text = "A lane, such as pard or pard:k=8,confidence=0. Repeat it for each lane, in place of --methods."
            group.add_argument("--lane", action="append", dest=name, metavar="LANE", help=text)
        elif field.annotation is bool:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            text += f" Default: {field.default}." if defaults and not field.is_required() and field.default else ""
            group.add_argument(flag, required=field.is_required(), metavar=name.split("_")[-1].upper(), help=text)


def given(arguments: argparse.Namespace, options: type[Options]) -> dict[str, Any]:
    """The fields of `options` that the command line set, checked."""
    values = {name: value for name in _fields(options) if (value := getattr(arguments, name)) is not None}
    return options(**values).model_dump(mode="json", include=set(values))


def _fields(options: type[Options]) -> dict[str, FieldInfo]:
    return setting_fields() if options is Settings else options.model_fields


def add_race_options(parser: argparse.ArgumentParser) -> None:
    add_models(parser)
    add_options(parser, Settings, "settings (the preset's, unless given)", defaults=False)
