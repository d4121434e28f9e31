"""A file's rows, whatever it was saved as: text, JSON, JSONL, CSV or Parquet."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from decoding.bench.prompts import names
from decoding.bench.prompts.messages import is_messages
from decoding.bench.prompts.tables import is_saved_sheet, table_rows
from decoding.errors import DraftraceError, first_line
from decoding.files import decode_text, parse_json, read_bytes
from decoding.limits import MAX_PROMPT_FILE_BYTES

Rows = Iterator[tuple[str, Any]]  # (where it is in the file, a string, a list of messages or an object)

_MAX_UNPACKED_BYTES = 4 * MAX_PROMPT_FILE_BYTES
_ROW_LISTS = ("prompts", "data", "rows", "requests", "examples", "items")
_CURES = {
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"): "a workbook. Save its sheet as CSV UTF-8",
    (".docx", ".doc", ".odt", ".rtf", ".pdf"): "a document. Save it as plain text, one prompt a line",
    (".gz", ".zip", ".zst", ".bz2", ".xz"): "compressed. Unpack it first",
    (".arrow", ".feather"): "an Arrow file. Save it as Parquet",
}


def read_rows(path: Path, name: str, column: str | None) -> Rows:
    data, suffix = read_bytes(path, MAX_PROMPT_FILE_BYTES), path.suffix.lower()
    for suffixes, cure in _CURES.items():
        if suffix in suffixes:
            raise DraftraceError(f"{name} is {cure}.")
    if suffix in (".parquet", ".pq"):
        return _parquet_rows(data, name)
    text = decode_text(data, name).lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DraftraceError(f"{name}, line {line}: it has a NUL byte, so it is not text. Save it as UTF-8 text.")
    if not text.strip():
        return iter(())
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix != ".csv" and text.lstrip().startswith('{"')):
        return _json_rows(text, name)
    if suffix in (".csv", ".tsv") or column or is_saved_sheet(text):
        return table_rows(text, name, column)
    return ((place, line.strip()) for place, line in _lines(text, name))


def _lines(text: str, name: str) -> Rows:
    return ((f"{name}, line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _json_rows(text: str, name: str) -> Rows:
    """One value a line, or one document."""
    lines = list(_lines(text, name))
    if len(lines) > 1 and _is_whole_value(lines[0][1].strip()):
        return ((place, parse_json(line, place)) for place, line in lines)
    return ((f"{name}, item {number}", row) for number, row in enumerate(_unpack(parse_json(text, name)), 1))


def _is_whole_value(line: str) -> bool:
    if not line.startswith(("[", "{")):
        return line.endswith('"')
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _unpack(document: Any) -> list[Any]:
    """A document's rows. It is their list, an object that holds the list, a table by columns, or one row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) and not is_messages(document) else [document]
    fields = {names.key(name): value for name, value in document.items()}
    lists = {name: value for name, value in fields.items() if _could_be_rows(name, value)}
    if columns := _columns(fields, lists):
        return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]
    holders = list(lists) if len(lists) == 1 else [name for name in lists if name in _ROW_LISTS]
    if len(holders) == 1 and not (fields.keys() - {holders[0]}) & {*names.PROMPTS, *names.ENVELOPES}:
        return list(lists[holders[0]])
    return [document]


def _could_be_rows(name: str, value: Any) -> bool:
    if not isinstance(value, list) or is_messages(value):
        return False
    if name not in names.CONVERSATIONS:
        return True
    return all(is_messages(row) or (isinstance(row, dict) and row.keys() & names.CONVERSATIONS) for row in value)


def _columns(fields: dict[str, Any], lists: dict[str, list[Any]]) -> list[list[Any]] | None:
    """The columns of `{"prompt": [...], "category": [...]}`, or of pandas' `{"prompt": {"0": ..., "1": ...}}`."""
    if not fields.keys() & names.PROMPTS:
        return None
    if len(fields) == len(lists) > 1 and len({len(values) for values in lists.values()}) == 1:
        return list(lists.values())
    indexes = {tuple(value) if isinstance(value, dict) else ("",) for value in fields.values()}
    if len(indexes) == 1 and all(label.isdigit() for label in indexes.pop()):
        return [list(value.values()) for value in fields.values()]
    return None


def _parquet_rows(data: bytes, name: str) -> Rows:
    import pyarrow  # only Parquet needs it, and it is slow to import
    from pyarrow import parquet

    rows = unpacked = 0
    try:
        for batch in parquet.ParquetFile(pyarrow.BufferReader(data)).iter_batches(batch_size=64):
            if (unpacked := unpacked + batch.nbytes) > _MAX_UNPACKED_BYTES:
                raise DraftraceError(f"{name} unpacks to more than the limit of {_MAX_UNPACKED_BYTES // 2**20} MB.")
            for row in batch.to_pylist():
                rows += 1
                if any(value is not None for value in row.values()):
                    yield f"{name}, row {rows}", row
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DraftraceError(f"{name} is not a whole Parquet file: {first_line(error)}") from None
