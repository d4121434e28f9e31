"""Text to token ids and back."""

from collections.abc import Sequence
from typing import Any

from tokenizers.decoders import DecodeStream

from decoding.conversation import Message
from decoding.errors import DraftraceError, first_line

_UNFINISHED = "\ufffd"


def encode_prompt(tokenizer: Any, messages: Sequence[Message], *, raw: bool) -> list[int]:
    """The conversation through the chat template. A lone message is plain text when `raw` or without a template."""
    if raw or not tokenizer.chat_template:
        if len(messages) > 1:
            cause = "A raw prompt skips the chat template" if raw else "This model has no chat template"
            raise DraftraceError(f"{cause}, so it can't take a system prompt or a conversation.")
        return list(tokenizer(messages[0].content, verbose=False)["input_ids"])
    ids = _apply_template(tokenizer, messages)
    for role in dict.fromkeys(message.role for message in messages if message.role != "user"):
        changed = [Message(role, f"{old.content}?") if old.role == role else old for old in messages]
        if _apply_template(tokenizer, changed) == ids:
            raise DraftraceError(f"The model's chat template drops {role} messages. Put that text in a user message.")
    return ids


def turn_end(tokenizer: Any) -> int | None:
    """The special token with which the chat template ends the model's turn, if it has one."""
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Goodbye"}]
    try:
        after = str(tokenizer.apply_chat_template(turns, tokenize=False)).partition("Goodbye")[2].strip()
    except Exception:  # there is no template, or a race will report its error
        return None
    ids = tokenizer(after, add_special_tokens=False)["input_ids"][:2]  # SentencePiece may put a space first
    return next((id_ for id_ in ids if id_ in tokenizer.added_tokens_decoder), None)


def _apply_template(tokenizer: Any, messages: Sequence[Message]) -> list[int]:
    turns = [message._asdict() for message in messages]
    try:
        encoded = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, enable_thinking=False, tokenizer_kwargs={"verbose": False}
        )
        return list(encoded["input_ids"])
    except Exception as error:  # a template is a program of the model's, and raises what it likes
        if len(messages) == 1:
            problem = f"The model's chat template failed ({first_line(error)}); try a raw prompt."
        else:
            roles = ", ".join(dict.fromkeys(message.role for message in messages))
            problem = f"The model's chat template rejects this conversation of {roles} messages: {first_line(error)}"
        raise DraftraceError(problem) from error


def _decode(tokenizer: Any, ids: list[int]) -> str:
    return str(tokenizer.decode(ids, clean_up_tokenization_spaces=False))


def _lead(tokenizer: Any) -> list[int]:
    return list(tokenizer("a", add_special_tokens=False)["input_ids"])


def _decode_after(tokenizer: Any, lead: list[int], ids: list[int]) -> str:
    return _decode(tokenizer, lead + ids)[len(_decode(tokenizer, lead)) :]


class Labels(dict[int, str]):
    """How each token reads in the middle of a text, where SentencePiece keeps its leading space."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self._lead = tokenizer, _lead(tokenizer)

    def __missing__(self, token: int) -> str:
        return self.setdefault(token, _decode_after(self.tokenizer, self._lead, [token]))


class Detokenizer:
    """Turns an answer's tokens into pieces that join to its one-shot decoding.

    `DecodeStream` holds back a token that ends inside a character. It can't flush at the end, gives up on some
    invalid bytes, and needs a Rust tokenizer. In those cases the held tokens are decoded by themselves.
    """

    def __init__(self, tokenizer: Any, prompt_ids: Sequence[int]) -> None:
        tail = list(prompt_ids[-1:])
        self._lead = _lead(tokenizer) if _UNFINISHED in _decode(tokenizer, tail) else tail
        self._tokenizer, self._stream = tokenizer, DecodeStream(self._lead)
        self._held: list[int] = []

    def push(self, token: int, *, last: bool = False) -> str:
        """The text that `token` adds. `last` also flushes an unfinished character."""
        self._held.append(token)
        try:
            piece = self._stream.step(self._tokenizer.backend_tokenizer, token) if self._tokenizer.is_fast else None
        except Exception:  # tokenizers raises nothing narrower
            piece, last, self._stream = None, True, DecodeStream(self._lead)
        if piece is None and (last or not self._tokenizer.is_fast):
            piece = _decode_after(self._tokenizer, self._lead, self._held)
            piece = piece if last or (piece and not piece.endswith(_UNFINISHED)) else None
        if piece is not None:
            self._held.clear()
        return piece or ""
