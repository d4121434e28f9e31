"""The prompts that a benchmark takes from a file, and what it says of them."""

from pathlib import Path
from typing import NamedTuple

from decoding.bench.prompts import BUNDLED_PROMPTS, Prompt, read_prompt_file, sample_prompts
from decoding.bench.report import About


class Selection(NamedTuple):
    prompts: list[Prompt]
    lines: list[str]  # how the file was read, to show before racing
    about: About


def select_prompts(
    path: Path,
    name: str | None = None,
    *,
    column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    skip: bool = False,
) -> Selection:
    """`limit` draws a sample with `seed`. `skip` leaves out the rows that can't be read as prompts."""
    file = read_prompt_file(path, name, column=column, skip=skip)
    prompts, lines = sample_prompts(file.prompts, limit, seed), file.describe()
    bundled, shown = path == BUNDLED_PROMPTS, name or str(path)
    arguments = [] if bundled else [f"./{shown}" if shown.startswith("-") else shown]
    arguments += [f"--column={column}"] * bool(column) + ["--skip-unfit"] * skip
    if len(prompts) < len(file.prompts):
        lines.append(f"Drew {len(prompts)} of the {len(file.prompts)} prompts at random, with seed {seed}.")
        arguments += ["--limit", str(limit), f"--sample-seed={seed}"]
    source = "the bundled file" if bundled else path.name
    return Selection(prompts, lines, About(source=source, arguments=arguments, skipped=file.skipped))
