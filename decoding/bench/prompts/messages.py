"""Conversations in each vendor's and data set's spelling, turned into plain messages."""

import ast
import functools
import json
import re
import warnings
from typing import Any

from decoding.conversation import Message, read_message
from decoding.errors import DraftraceError

_ROLE_KEYS = ("role", "from", "speaker", "author", "sender")
_CONTENT_KEYS = ("content", "value", "parts", "text", "message")
_ROLES = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "model", "ai", "bot", "chatbot", "bard", "bing"), "assistant"),
    **dict.fromkeys(("function", "observation", "ipython"), "tool"),
    "function_call": "tool",
    "developer": "system",
}
_EXCHANGES = (("input", "output"), ("user", "assistant"), ("human", "assistant"), ("user", "bot"))
_SPEAKER = re.compile(r"(?:^\s*(?:### )?|\n\n(?:### )?|\s*### )(Human|Assistant): ?")
# A quoted string or a closing brace, and the space that NumPy prints after it in place of a comma.
_PRINTED_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\})(\s+(?=['"{]))?""")


def unflatten(value: Any) -> Any:
    """The list or object that a cell spells out in JSON, or as pandas prints one. Anything else is unchanged."""
    return _parse(value) if isinstance(value, str) and is_flattened(value) else value


@functools.lru_cache(maxsize=8)  # finding a row's layout looks at each cell several times
def _parse(value: str) -> Any:
    try:
        parsed = json.loads(value, strict=False)
    except (ValueError, RecursionError):
        source = _PRINTED_ITEM.sub(lambda item: item[1] + ("," if item[2] else ""), value.strip())
        try:
            with warnings.catch_warnings(action="ignore"):
                parsed = ast.literal_eval(source)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return value
    return parsed if isinstance(parsed, list | dict) else value


def is_flattened(text: str) -> bool:
    return bool(re.match(r"""\s*(\[\s*["'{\[\]]|\{\s*["'}])""", text))


def is_messages(value: Any) -> bool:
    """Whether this is a list of turns that say who speaks, rather than a list of rows."""
    first = value[0] if isinstance(value, list) and value else None
    if not isinstance(first, dict) or not any(name in first for name in _CONTENT_KEYS):
        return False
    return _role(first) in ("system", "user", "assistant", "tool")


def read_transcript(text: str) -> list[dict[str, str]] | None:
    """The turns of "Human: ... Assistant: ...", if the text is that and ends with an answer."""
    lead, *parts = _SPEAKER.split(text)
    if lead or len(parts) < 4 or parts[0] != "Human" or not parts[-1].strip():
        return None
    return [{"role": role, "content": said.strip()} for role, said in zip(parts[::2], parts[1::2], strict=True)]


def read_turns(turns: list[Any], *, whole: bool = False) -> list[Message]:
    """The messages up to the user's last, or with `whole` all. What follows that one is the reference answer."""
    spelt = [message for turn in turns for message in _spell(turn)]
    if not whole:
        while spelt and spelt[-1]["role"] in ("assistant", "tool", "system"):
            spelt.pop()
        if not spelt:
            raise DraftraceError("its conversation has no message from the user.")
    return [read_message(message, f"message {number}") for number, message in enumerate(spelt, 1)]


def read_text(content: Any, name: str) -> str:
    """The text of a string or of a list of parts, such as Anthropic's or Gemini's system prompt."""
    return read_message({"role": "user", "content": _parts(content)}, name).content


def _spell(turn: Any) -> list[dict[str, Any]]:
    """A turn as `role` and `content`. An exchange, such as `[question, answer]`, gives two."""
    if isinstance(turn, dict) and (role := _role(turn)):
        content = next((turn[name] for name in _CONTENT_KEYS if turn.get(name) is not None), None)
        return [turn | {"role": role, "content": _parts(content)}]
    if isinstance(turn, dict):
        if turn.get("type"):  # a tool call among the Responses API's items
            return [{"role": "assistant", "content": [{"type": turn["type"]}]}]
        if "parts" in turn:  # Gemini's role is optional
            return [{"role": "user", "content": _parts(turn)}]
        turn = next(([turn[asked], turn[told]] for asked, told in _EXCHANGES if {asked, told} <= turn.keys()), turn)
    if isinstance(turn, list) and len(turn) == 2:
        return [{"role": "user", "content": turn[0]}, {"role": "assistant", "content": turn[1]}]
    raise DraftraceError('its turns don\'t say who speaks. Write each as {"role": "user", "content": "Hello"}.')


def _role(turn: dict[str, Any]) -> str | None:
    role = next((turn[name] for name in _ROLE_KEYS if turn.get(name)), None)
    if role is None and turn.get("type") in ("human", "ai", "system"):  # LangChain
        role = turn["type"]
    return _ROLES.get(role.strip().lower(), role.strip().lower()) if isinstance(role, str) else None


def _parts(content: Any) -> Any:
    """Gemini and Bedrock name a part by its only key, and Parquet gives every part every key."""
    if isinstance(content, dict):
        content = content.get("parts", [content])
    if not isinstance(content, list):
        return content
    parts = []
    for part in content:
        if isinstance(part, dict):
            part = {name: value for name, value in part.items() if value is not None}
            part.setdefault("type", "text" if "text" in part else next(iter(part), "empty"))
        parts.append(part)
    return parts
