"""Text to token ids and back."""

from collections.abc import Sequence
from typing import Any

from decoding.conversation import Message
from decoding.errors import DraftraceError, first_line

_CONTEXT = 4  # tokens decoded before a piece: enough for its leading space and its first bytes
_UNFINISHED = "\ufffd"


def encode_prompt(tokenizer: Any, messages: Sequence[Message], *, raw: bool) -> list[int]:
    """The conversation through the chat template. A lone message is plain text when `raw` or without a template."""
    if raw or not tokenizer.chat_template:
        if len(messages) > 1:
            cause = "A raw prompt skips the chat template" if raw else "This model has no chat template"
            raise DraftraceError(f"{cause}, so it can't take a system prompt or a conversation.")
        return list(tokenizer(messages[0].content, verbose=False)["input_ids"])
    text = _render(tokenizer, messages)
    for role in dict.fromkeys(message.role for message in messages if message.role != "user"):
        changed = [Message(role, f"{old.content}?") if old.role == role else old for old in messages]
        if _render(tokenizer, changed) == text:
            raise DraftraceError(f"The model's chat template drops {role} messages. Put that text in a user message.")
    return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def _render(tokenizer: Any, messages: Sequence[Message]) -> str:
    turns = [message._asdict() for message in messages]
    try:
        return str(
            tokenizer.apply_chat_template(turns, add_generation_prompt=True, enable_thinking=False, tokenize=False)
        )
    except Exception as error:  # a template is a program of the model's, and raises what it likes
        if len(messages) == 1:
            problem = f"The model's chat template failed ({first_line(error)}); try a raw prompt."
        else:
            roles = ", ".join(dict.fromkeys(message.role for message in messages))
            problem = f"The model's chat template rejects this conversation of {roles} messages: {first_line(error)}"
        raise DraftraceError(problem) from error


def _decode(tokenizer: Any, ids: list[int]) -> str:
    return str(tokenizer.decode(ids, clean_up_tokenization_spaces=False))


class Labels(dict[int, str]):
    """How each token reads in the middle of a text, where SentencePiece keeps its leading space."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._lead = tokenizer("a", add_special_tokens=False)["input_ids"]
        self._skip = len(_decode(tokenizer, self._lead))

    def __missing__(self, token: int) -> str:
        return self.setdefault(token, _decode(self.tokenizer, [*self._lead, token])[self._skip :])


class Detokenizer:
    """Turns an answer's tokens into pieces that join to its one-shot decoding.

    A token that ends inside a character leaves it to the token that completes it.
    """

    def __init__(self, tokenizer: Any, prompt_ids: Sequence[int]) -> None:
        self._tokenizer, self._ids = tokenizer, list(prompt_ids)
        self._shorten()

    def push(self, token: int, *, last: bool = False) -> str:
        """The text that `token` adds. `last` also flushes an unfinished character."""
        self._ids.append(token)
        text = _decode(self._tokenizer, self._ids)
        whole = text if last else text.rstrip(_UNFINISHED)
        piece = whole[self._shown :]
        self._shown += len(piece)
        if self._shown == len(text) and len(self._ids) > 4 * _CONTEXT:
            self._shorten()
        return piece

    def _shorten(self) -> None:
        """Forget old tokens, so that a push costs the same at any length. Never start inside a character."""
        for start in range(max(0, len(self._ids) - _CONTEXT), -1, -1):
            text = _decode(self._tokenizer, self._ids[start:])
            if start == 0 or not text.startswith(_UNFINISHED):
                self._ids, self._shown = self._ids[start:], len(text)
                return
