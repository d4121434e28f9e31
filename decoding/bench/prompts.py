"""Reads prompt files as people save them: text, CSV, JSON and JSONL."""

import codecs
import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from decoding.errors import DraftraceError
from decoding.files import ASSETS, parse_json, read_bytes
from decoding.limits import MAX_PROMPT_FILE_BYTES

BUNDLED_PROMPTS = ASSETS / "prompts.jsonl"

# What public benchmarks call the prompt. "prompt" wins; any two others together are ambiguous.
_FIELDS = ("prompt", "prompts", "question", "turns", "messages", "instruction", "problem", "text", "data")
_NO_DELIMITER = "\x1f"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

Records = Iterator[tuple[str, Any]]  # (where it is in the file, a string or an object)


@dataclass(frozen=True)
class Prompt:
    text: str
    category: str = "general"
    place: str = ""  # the file and line, for messages


def read_prompts(path: Path, name: str | None = None) -> list[Prompt]:
    """The file's prompts, or an error naming the line and cause. `name` is what messages call it."""
    name = name or str(path)
    text = _decode(read_bytes(path, MAX_PROMPT_FILE_BYTES), name)
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix != ".csv" and text.lstrip().startswith('{"')):
        records = _json_records(text, name)
    elif suffix in (".csv", ".tsv") or _is_saved_sheet(text):
        records = _table_records(text, name)
    else:
        records = ((place, line.strip()) for place, line in _lines(text, name))
    if not (prompts := [_prompt(record, place) for place, record in records]):
        raise DraftraceError(f"{name} holds no prompts.")
    return prompts


def _decode(data: bytes, name: str) -> str:
    encoding = next((encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise DraftraceError(f"{name}, line {line}: this is not {encoding.upper()} text. Save it as UTF-8.") from None
    if "\0" in text:
        line = text[: text.index("\0")].count("\n") + 1
        raise DraftraceError(f"{name}, line {line}: it is binary, or UTF-16 with no byte-order mark. Save it as UTF-8.")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _lines(text: str, name: str) -> Records:
    return ((f"{name}, line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _json_records(text: str, name: str) -> Records:
    """One value a line, or one document: a list, or an object that holds the list."""
    lines = list(_lines(text, name))
    first = lines[0][1].strip() if lines else '""'
    if not first.startswith("[") and first.endswith(("}", '"')) and len(lines) != 1:
        yield from ((place, parse_json(line, place)) for place, line in lines)
        return
    document = parse_json(text, name)
    if isinstance(document, dict):
        lists = [
            value
            for key, value in document.items()
            if isinstance(value, list) and _key(key) not in ("turns", "messages")
        ]
        fields = [value for key, value in document.items() if _key(key) in _FIELDS]
        if len(lists) == 1 and all(field is lists[0] for field in fields):
            document = lists[0]
    for number, item in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"{name}, item {number}", item


def _is_saved_sheet(text: str) -> bool:
    """A spreadsheet's "Unicode text" is a tab-separated table in a .txt file."""
    cells = text.lstrip().partition("\n")[0].split("\t")
    return len(cells) > 1 and any(_key(cell) in _FIELDS for cell in cells)


def _table_records(text: str, name: str) -> Records:
    lines = text.split("\n")
    start, delimiter = _find_header(lines[:50], name)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    while True:
        place = f"{name}, line {start + reader.line_num + 1}"
        try:
            row = [cell if "\n" in cell else cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise DraftraceError(
                f"{place}: the quotes are unbalanced ({error}). Double a quote inside a cell."
            ) from None
        if not header:
            header = [_key(cell) for cell in row]
            if any(header.count(field) > 1 for field in _FIELDS):
                raise DraftraceError(f"{place}: two columns have the prompt's name. Rename one.")
        elif any(row[len(header) :]):
            raise DraftraceError(
                f"{place}: it has more cells than the header. Quote a prompt that holds {delimiter!r}."
            )
        elif "".join(row).strip(",; \t\n") and [_key(cell) for cell in row] != header:
            yield place, dict(zip(header, row + [""] * len(header), strict=False))


def _find_header(lines: list[str], name: str) -> tuple[int, str]:
    """The header's line and delimiter: the first line that names the prompt. A title may stand above it."""
    found = []
    for index, line in enumerate(lines):
        for delimiter in (_NO_DELIMITER, ",", ";", "\t", "|"):
            cells = [_key(cell) for cell in line.split(delimiter)]
            if any(cell in _FIELDS for cell in cells):
                found.append((index, delimiter, sum(map(bool, cells))))
                break
    if not found:
        raise DraftraceError(f"{name}, line 1: no header names the prompts' column. Call it 'prompt'.")
    # A lone "Prompts" is a title if the next line that isn't blank is a header too.
    titled = len(found) > 1 and found[0][2] == 1 and not "".join(lines[found[0][0] + 1 : found[1][0]]).strip(",;\t ")
    return found[titled][:2]


def _prompt(record: Any, place: str) -> Prompt:
    fields = {_key(key): value for key, value in record.items()} if isinstance(record, dict) else {"prompt": record}
    present = ["prompt"] if "prompt" in fields else [field for field in _FIELDS if field in fields]
    if len(present) != 1:
        cause = f"both {' and '.join(present)} could be the prompt" if present else "no field holds a prompt"
        raise DraftraceError(f"{place}: {cause}. Call the right one 'prompt'.")
    text = fields[present[0]]
    if isinstance(text, list) and present[0] in ("turns", "messages"):  # a conversation: take its first user turn
        turns = (turn.get("content") if isinstance(turn, dict) else turn for turn in text if _is_users(turn))
        text = next(turns, None)
    if not isinstance(text, str) or not text.strip():
        raise DraftraceError(f"{place}: its {present[0]} is empty, or is not text.")
    category = fields.get("category")
    return Prompt(text, ("" if category is None else str(category).strip()) or Prompt.category, place)


def _is_users(turn: Any) -> bool:
    return not isinstance(turn, dict) or turn.get("role") == "user"


def _key(name: str) -> str:
    return name.strip().strip("\"'").strip().lower()
