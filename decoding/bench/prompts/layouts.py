"""The question in a row, as a model would be asked it in service: all of its parts, and none of the answer."""

import re
import string
from typing import Any, NamedTuple

from decoding.bench.prompts import names
from decoding.bench.prompts.messages import is_flattened, is_messages, read_text, read_transcript, read_turns, unflatten
from decoding.conversation import Message
from decoding.errors import DraftraceError

_CURE = "Call the right one 'prompt', or give --column."
# A training text: a template's mark for the model's turn, and then an answer.
_ANSWERED = re.compile(r"(\[/INST\]|### Response:|<\|im_start\|>assistant|<\|assistant\|>)\s*\S")
_OPEN_ENDED = re.compile(r"(\[/INST\]|### Response:|assistant(\|>)?)\s*$")


class Reading(NamedTuple):
    content: str | list[dict[str, str]]
    category: str
    columns: list[str]
    used: list[str]  # the columns that `content` came from


class _Row:
    """A row's fields by their plain names. It notes which were used."""

    def __init__(self, record: dict[Any, Any]) -> None:
        self.fields = _plain(record)
        self.columns = list(self.fields)
        self.used: list[str] = []
        self._prefix = ""

    def enter(self, name: str) -> None:
        """Go on with the object under this name as the row."""
        self.fields = _plain(unflatten(self.fields[name]))
        at = self.columns.index(self._prefix + name)
        self._prefix += f"{name}."
        self.columns[at : at + 1] = [self._prefix + inner for inner in self.fields]

    def holds_object(self, name: str) -> bool:
        return isinstance(unflatten(self.fields.get(name)), dict)

    def filled(self, wanted: tuple[str, ...]) -> list[str]:
        return [name for name in wanted if name in self.fields and not _is_empty(self.fields[name])]

    def take(self, name: str) -> Any:
        if self._prefix + name not in self.used:
            self.used.append(self._prefix + name)
        return self.fields[name]


def read_row(record: Any, column: str | None = None) -> Reading:
    """Raises DraftraceError, whose message continues "FILE, line N: ", if the row can't be raced whole."""
    bare = not isinstance(record, dict)
    if bare and isinstance(record, str) and record.strip() and not column:
        return Reading(record, "", [], [])
    row = _Row({"prompt": record} if bare else record)
    category = row.fields.get("category")
    chosen = names.chosen_columns(column)
    messages = _with_system(row, _chosen(row, chosen) if chosen else _found(row))
    if not messages[-1].content.strip():
        raise DraftraceError("its last message from the user is empty.")
    content = messages[0].content if len(messages) == 1 else [message._asdict() for message in messages]
    category = row.fields.get("category") if category is None else category
    label = "" if category is None else str(category).strip()
    return Reading(content, label, [] if bare else row.columns, [] if bare else row.used)


def _chosen(row: _Row, paths: list[str]) -> list[Message]:
    """The columns that the user named. Several are joined as paragraphs."""
    if len(paths) > 1:
        return [Message("user", _paragraphs([_text(path, _follow(row, path)) for path in paths]))]
    path = paths[0]
    while path not in row.fields and "." in path and row.holds_object(path.partition(".")[0]):
        outer, _, path = path.partition(".")
        row.enter(outer)
    if row.holds_object(path) and _plain(unflatten(row.fields[path])).keys() & names.PROMPTS:
        row.enter(path)
        return _found(row)
    return _messages(path, _follow(row, path))


def _follow(row: _Row, path: str) -> Any:
    """The value at a path such as `request.turns.0`."""
    first, *steps = [path] if path in row.fields else path.split(".")
    if first not in row.fields:
        raise DraftraceError(f"it has no column {path!r}, only {_listed(row)}.")
    value = row.take(first)
    for step in steps:
        value = unflatten(value)
        inner = _plain(dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {})
        if step not in inner:
            raise DraftraceError(f"it has nothing at {path!r}.")
        value = inner[step]
    return value


def _found(row: _Row) -> list[Message]:
    while envelope := _envelope(row):
        row.enter(envelope)
    if others := [name for name in row.filled(names.UNRACEABLE) if row.fields[name] not in (False, 0)]:
        raise DraftraceError(f"it has {others[0]}, and only text can be raced. To race the text alone, give --column.")
    conversations = [name for name in row.filled(names.CONVERSATIONS) if _is_conversation(row, name)]
    if len(conversations) > 1:
        raise DraftraceError(f"both {' and '.join(conversations)} could be the prompt. {_CURE}")
    questions = _questions(row, lesser=not conversations)
    if not conversations and not questions:
        conversations = row.filled(names.PREFERENCES)[:1]
    if conversations:
        name = conversations[0]
        rivals = row.filled(tuple(questions))
        said = _said(unflatten(row.fields[name])) if rivals else ""
        # Many data sets repeat a turn in a column of its own, or the whole conversation as `text`.
        rivals = [rival for rival in rivals if rival != "text" and _said(row.fields[rival]).strip() not in said]
        if not rivals:
            return _messages(name, row.take(name))
        if rivals != ["prompt"]:
            raise DraftraceError(f"both {rivals[0]} and {name} could be the prompt. {_CURE}")
    if not questions:
        if empty := [name for name in row.fields if name in names.PROMPTS]:
            raise DraftraceError(f"its {empty[0]} is empty, or is not text.")
        raise DraftraceError(f"no field holds a prompt among {_listed(row)}. {_CURE}")
    if len(questions) > 1 and questions != ["question", "instruction"]:
        raise DraftraceError(f"both {' and '.join(questions)} could be the prompt. {_CURE}")
    history = [turn for name in row.filled(names.HISTORIES) for turn in _history(row, name)]
    return history + _question(row, questions)


def _envelope(row: _Row) -> str | None:
    """The field that holds the request, if the row is a log's or a batch file's wrapping around one."""
    if row.filled(("prompt", "question", "instruction", "messages")):
        return None
    for name in row.filled(names.ENVELOPES):
        if row.holds_object(name) and _plain(unflatten(row.fields[name])).keys() & {*names.PROMPTS, *names.ENVELOPES}:
            return name
    return None


def _is_conversation(row: _Row, name: str) -> bool:
    """Beside a question, `turns` may be a count, and `conversation` an id."""
    return isinstance(unflatten(row.fields[name]), list) or not _questions(
        row, lesser=name not in ("turns", "messages")
    )


def _questions(row: _Row, *, lesser: bool) -> list[str]:
    """The fields that could be the question."""
    fields = row.fields
    present = [name for name in names.QUESTIONS if fields.get(name) is not None]
    if "instruction" in present:  # some copies of Alpaca add the training text, answer and all, as `prompt`
        answers = tuple(str(fields[name]).strip() for name in row.filled(names.ANSWERS))
        training = str(fields.get("prompt")).strip()
        if training.endswith(answers) and str(fields["instruction"]).strip() in training:
            return ["instruction"]
    if "prompt" in present:
        return ["prompt"]
    if "text" in present and any(
        str(fields[name]).strip() in str(fields["text"]) for name in present if name != "text"
    ):
        present.remove("text")
    if present or not lesser:
        return present
    present = [name for name in names.LESSER_QUESTIONS if isinstance(fields.get(name), str | list)]
    if len(present) > 1:  # beside another question, `user` is who asked it
        present = [name for name in present if name != "user"]
    return ["query"] if present == ["query", "input"] else present


def _question(row: _Row, questions: list[str]) -> list[Message]:
    """An instruction comes before its context, and any other question after it. Choices come last."""
    name = questions[-1]
    value = row.take(name)
    if name != "instruction" or not _is_empty(value) or not row.filled(("input",)):
        messages = _messages(name, value)
        if len(messages) > 1 or not isinstance(value, str) or messages[0].content != value:
            return messages
    parts = [value]
    for other in row.filled(("input", *names.CONTEXTS, *questions[:-1])):
        if other == name or (other == "context" and _is_token_ids(row.fields[other])):
            continue
        text = _text(other, row.take(other))
        if len(text) < 20 or name != "prompt" or text.strip() not in value:  # a prompt may have it built in
            parts.insert(len(parts) if name == "instruction" or other == "input" else len(parts) - 1, text)
    return [Message("user", _paragraphs([*parts, _choices(row, value)]))]


def _messages(name: str, value: Any) -> list[Message]:
    """One field's value as a conversation."""
    parsed = unflatten(value)
    if is_messages(parsed):
        return read_turns(parsed)
    if name in names.CONVERSATIONS + names.PREFERENCES:
        if isinstance(parsed, str) and is_flattened(parsed):
            raise DraftraceError(f"its {name} starts like a list, but is not valid JSON.")
        value = parsed
    if isinstance(value, list) and value:
        if name == "turns" or (len(value) == 1 and isinstance(value[0], str)):
            value = value[0]  # a benchmark's later turns follow answers that the file lacks
            value = value.get("content") if isinstance(value, dict) else value
        elif all(isinstance(turn, str) for turn in value):
            raise DraftraceError(f"its {name} is a list of texts with no roles. For the first, give --column {name}.0.")
        else:
            return read_turns(value)
    if not isinstance(value, str) or not value.strip():
        raise DraftraceError(f"its {name} is empty, or is not text.")
    if name in ("text", *names.PREFERENCES):
        if transcript := read_transcript(value):
            return read_turns(transcript)
        if name != "text" or (_ANSWERED.search(value) and not _OPEN_ENDED.search(value)):
            raise DraftraceError(f"its {name} holds the answer too. Put the question alone in a column, 'prompt'.")
    return [Message("user", value)]


def _history(row: _Row, name: str) -> list[Message]:
    turns = unflatten(row.take(name))
    if not isinstance(turns, list):
        raise DraftraceError(f"its {name} is not a list of turns. To race the question alone, give --column.")
    return read_turns(turns, whole=True)


def _with_system(row: _Row, messages: list[Message]) -> list[Message]:
    responses_api = ("instructions",) if "input" in row.fields else ()
    for name in row.filled(names.SYSTEMS + responses_api):
        value = row.take(name)
        parsed = unflatten(value)
        parts = isinstance(parsed, list) and all(isinstance(part, dict) and "text" in part for part in parsed)
        system = read_text(parsed if parts else value, f"its {name}")
        if messages[0].role != "system":
            messages = [Message("system", system), *messages]
        elif system not in messages[0].content:
            messages = [Message("system", _paragraphs([system, messages[0].content])), *messages[1:]]
    return messages


def _choices(row: _Row, question: str) -> str:
    """A multiple-choice question's options, one a line."""
    letters = tuple(string.ascii_lowercase[:10])
    options: Any = None
    if row.filled(letters)[:3] == ["a", "b", "c"]:
        options = [row.take(letter) for letter in row.filled(letters)]
    for name in row.filled(names.CHOICES):
        value = unflatten(row.fields[name])
        if isinstance(value, dict):  # {"text": [...], "label": [...]}, or {"A": ..., "B": ...}
            value = list(value.values()) if "A" in value else value.get("text")
        if isinstance(value, list) and all(isinstance(option, str | int | float) for option in value):
            options = value
            row.take(name)
    lines = [f"{letter}. {option}" for letter, option in zip(_labels(len(options or [])), options or [], strict=True)]
    return "" if all(line in question for line in lines) else "\n".join(lines)


def _labels(count: int) -> list[str]:
    return list(string.ascii_uppercase[:count]) if count <= 26 else [str(number + 1) for number in range(count)]


def _text(name: str, value: Any) -> str:
    """A part of the question: text, a number, or a list of passages."""
    parts = unflatten(value) if name in ("contexts", "documents") else value
    parts = parts if isinstance(parts, list) else [parts]
    if not all(part is None or isinstance(part, str | int | float) for part in parts):
        raise DraftraceError(f"its {name} is not text. To choose the columns that are raced, give --column.")
    return _paragraphs(["" if part is None else str(part) for part in parts])


def _paragraphs(parts: list[str]) -> str:
    return "\n\n".join(part for part in parts if part.strip())


def _said(value: Any, depth: int = 6) -> str:
    """Every string in a value."""
    if isinstance(value, dict | list) and depth:
        return "\n".join(_said(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def _is_token_ids(value: Any) -> bool:
    """Ollama logs its state as `context`."""
    return isinstance(value, list) and all(isinstance(item, int) for item in value)


def _is_empty(value: Any) -> bool:
    return value.strip() in ("", "[]") if isinstance(value, str) else value is None or value == [] or value == {}


def _plain(record: dict[Any, Any]) -> dict[str, Any]:
    return {names.key(str(name)): value for name, value in record.items()}


def _listed(row: _Row) -> str:
    return repr(row.columns[:20])[1:-1][:300] or "nothing"
