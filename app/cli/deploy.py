"""Publish the app as a Hugging Face Space, and check it with a short race."""

import argparse

from app.cli import output


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("space", metavar="USER/NAME")
    parser.add_argument("--hardware", help="The Space's hardware, such as l40sx1 or cpu-basic. Default: ZeroGPU.")
    parser.add_argument("--preset", metavar="NAME", help="The one preset that it serves. Default: by its hardware.")
    parser.add_argument("--static", action="store_true", help="Publish the player with recordings alone.")
    parser.add_argument("--dry-run", action="store_true", help="List what would be uploaded, and stop.")


def run(arguments: argparse.Namespace) -> None:
    from app.space.deploy import deploy

    options = {name: getattr(arguments, name) for name in ("hardware", "preset", "static", "dry_run")}
    deploy(arguments.space, say=output.say, **options)
