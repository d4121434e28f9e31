"""The rows of a CSV or TSV file, as people and spreadsheets save one."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from decoding.bench.prompts import names
from decoding.errors import DraftraceError

_NO_DELIMITER = "\x1f"
_OTHER_COLUMNS = {"id", "index", "category", "notes", "source", *names.SYSTEMS, *names.CONTEXTS, *names.ANSWERS}
_TITLE_LINES = 4  # how far below a title its header is looked for, not counting blank lines


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def is_saved_sheet(text: str) -> bool:
    """A spreadsheet's "Unicode text" is a tab-separated table in a .txt file."""
    lines = text.lstrip("\n ").split("\n", _TITLE_LINES)[:_TITLE_LINES]
    top = itertools.takewhile(lambda line: "\t" in line, lines)  # a spreadsheet pads a title with tabs too
    return any(names.key(cell) in names.PROMPTS for line in top for cell in line.split("\t"))


def table_rows(text: str, name: str, column: str | None) -> Iterator[tuple[str, dict[str, str]]]:
    lines = text.split("\n")
    chosen = names.chosen_columns(column)
    wanted = {*chosen, *(path.partition(".")[0] for path in chosen)} or {*names.PROMPTS, "body", "request", "params"}
    found = _find_header(lines[:50], wanted)
    if found is None:
        advice = f"the column {column!r}." if column else "the prompts' column. Call it 'prompt', or give --column."
        raise DraftraceError(f"{name}, line 1: no header names {advice}")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    body = io.StringIO("\n".join(lines[found.line :]))
    reader = csv.reader(body, delimiter=found.delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    while True:
        place = f"{name}, line {found.line + reader.line_num + 1}"
        try:
            row = [cell if "\n" in cell else cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise DraftraceError(
                f"{place}: the quotes are unbalanced ({error}). Double a quote inside a cell."
            ) from None
        if not header:
            header = [names.key(cell) for cell in row]
            if any(header.count(field) > 1 for field in wanted):
                raise DraftraceError(f"{place}: two columns have the prompt's name. Rename one.")
        elif any(row[len(header) :]):
            raise DraftraceError(
                f"{place}: it has more cells than the header. Quote a prompt that holds {found.delimiter!r}."
            )
        elif "".join(row).strip(",; \t\n") and [names.key(cell) for cell in row] != header:
            yield place, {field: cell for field, cell in zip(header, row + [""] * len(header), strict=False) if field}


def _find_header(lines: list[str], wanted: set[str]) -> _Header | None:
    """The first line that names the prompt, unless it is a title and a likelier header stands just below it."""
    candidates: list[_Header] = []
    below = 0
    for number, line in enumerate(lines):
        below += bool(candidates and not _is_blank(line))
        if candidates and (below > _TITLE_LINES or line.count('"') % 2):  # an open quote starts a prompt's own lines
            break
        for delimiter in (_NO_DELIMITER, ",", ";", "\t", "|"):
            cells = _cells(line, delimiter)
            if any(names.key(cell) in wanted for cell in cells):
                if not candidates or all(re.fullmatch(r"[\w#./()-]{0,32}", names.key(cell)) for cell in cells):
                    candidates.append(_Header(number, delimiter, cells))
                break
    return max(candidates, key=lambda header: _likelihood(header, lines, wanted), default=None)


def _likelihood(header: _Header, lines: list[str], wanted: set[str]) -> float:
    """One point for each known column, less a little for each sign of a title."""
    keys = [names.key(cell) for cell in header.cells]
    known = [key in wanted or key in names.PROMPTS or key in _OTHER_COLUMNS for key in keys]
    following = "".join(lines[header.line + 1 : header.line + 2])
    below = [names.key(cell) for cell in _cells(following, header.delimiter)]
    signs = (
        any(cell.startswith(" ") and not named for cell, named in zip(header.cells, known, strict=True)),
        not keys[-1],  # a spreadsheet padded it
        _is_blank(following),
        len(below) != len(keys) and following.count('"') % 2 == 0,
        any(key in wanted and under in wanted for key, under in zip(keys, below, strict=False)),
    )
    return sum(known) + ("prompt" in keys) - 0.25 * sum(signs)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=delimiter), [])


def _is_blank(line: str) -> bool:
    return not line.strip(",;|\t ")
