"""A prompt is a string or a list of messages. These checks need no model, so they can come before loading."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from decoding import limits
from decoding.errors import DraftraceError

Prompt = str | Sequence[Mapping[str, Any]]

_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_PARTS = ("text", "input_text", "output_text")


class Message(NamedTuple):
    role: str
    content: str


def read_conversation(prompt: Prompt, system: str | None = None) -> list[Message]:
    """Check a prompt and return its messages. `system` opens a conversation that has no system message."""
    if isinstance(prompt, str) or prompt is None:
        messages = [Message("user", prompt or "")]
    elif isinstance(prompt, list | tuple):
        if len(prompt) > limits.MAX_MESSAGES:
            raise DraftraceError(f"The prompt has {len(prompt)} messages; the limit is {limits.MAX_MESSAGES}.")
        messages = [read_message(message, f"Message {number}") for number, message in enumerate(prompt, 1)]
    else:
        raise DraftraceError(f"The prompt should be text or a list of messages, not {type(prompt).__name__}.")
    if messages and messages[-1].role != "user":
        raise DraftraceError(f"A conversation must end with the user's message, not the {messages[-1].role}'s.")
    if not messages or not messages[-1].content.strip():
        raise DraftraceError("The prompt is empty. Write something for the models to answer.")
    if system and system.strip() and not any(message.role in ("system", "developer") for message in messages):
        messages.insert(0, Message("system", system))
    text = "".join(message.content for message in messages)
    if len(text) > limits.MAX_PROMPT_CHARACTERS:
        raise DraftraceError(f"The prompt has {len(text)} characters; the limit is {limits.MAX_PROMPT_CHARACTERS}.")
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise DraftraceError("The prompt is not valid Unicode text.")
    return messages


def read_message(message: Any, name: str) -> Message:
    if isinstance(message, Message):
        return message
    if not isinstance(message, Mapping) or "role" not in message:
        raise DraftraceError(f'{name} should look like {{"role": "user", "content": "Hello"}}.')
    if message["role"] not in _ROLES:
        raise DraftraceError(f"{name} has the role {repr(message['role'])[:40]}; choose from {', '.join(_ROLES)}.")
    if calls := [key for key in ("tool_calls", "function_call", "audio", "images") if message.get(key)]:
        raise DraftraceError(f"{name} has {calls[0]}, and only text can be raced.")
    content = message.get("content")
    if isinstance(content, list | tuple):
        content = "\n".join(_read_part(part, name) for part in content)
    if not isinstance(content, str):
        raise DraftraceError(f"{name} has no text as its content.")
    return Message(message["role"], content)


def _read_part(part: Any, name: str) -> str:
    if isinstance(part, str):
        return part
    kind = part.get("type", "text") if isinstance(part, Mapping) else type(part).__name__
    if kind not in _TEXT_PARTS or not isinstance(part.get("text"), str):
        raise DraftraceError(f"{name} has a part of type {repr(kind)[:40]} with no text, and only text can be raced.")
    return str(part["text"])
