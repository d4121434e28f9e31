"""Lookup: guess that the text goes on as it did the last time it ended this way. It needs no draft model."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from decoding.methods.guesses import Outcome, chain
from decoding.methods.machine import Machine
from decoding.methods.method import LENGTHS, Length, Method, Passes

if TYPE_CHECKING:
    from decoding.methods.decoder import Decoder

LONGEST_MATCH = 8  # a longer match predicts no better


class Match(NamedTuple):
    length: int  # how many of the text's last tokens occurred before
    following: list[int]  # what came next there


def find_match(text: list[int], count: int) -> Match:
    """The longest earlier occurrence of the text's end, the latest of equals, and the `count` tokens after it."""
    best, after, last = 0, 0, len(text) - 1
    for end in range(last - 1, -1, -1):
        if text[end] == text[last]:
            length = 1
            while length < min(LONGEST_MATCH, end + 1) and text[end - length] == text[last - length]:
                length += 1
            if length > best:
                best, after = length, end + 1
            if best == LONGEST_MATCH:
                break
    # A match near the end runs into its own continuation, which then repeats.
    return Match(best, (text[after : after + count] * count)[:count] if best else [])


class Lookup(Method):
    name, label, title = "lookup", "Lookup", "Prompt lookup"
    about = "No small model: it guesses that the text repeats something from earlier, and the large model checks."
    view, colour = "chain", 5
    tunable = {"k": LENGTHS, "match": (1, 2, 3, 4)}

    k: Length = Field(5, title="Guesses a round", description="The most tokens to copy from an earlier match.")
    match: int = Field(
        1, ge=1, le=LONGEST_MATCH, title="Shortest match", description="Guess only after this many matching tokens."
    )

    def rounds(self, decoder: "Decoder") -> Generator[Outcome]:
        while True:
            match = find_match(decoder.text, min(self.k, decoder.room))
            # A short match is seldom right for long, so it gets few guesses.
            count = 2 * match.length if match.length >= self.match else 0
            yield decoder.verify(chain(match.following[:count]))

    @property
    def passes(self) -> Passes:
        return Passes(checked=self.k + 1)

    @classmethod
    def suggest(cls, machine: Machine) -> dict[str, Any]:
        affordable = 1.4 * machine.seconds("target", 1)
        return {"k": max(k for k in LENGTHS if k == 1 or machine.seconds("target", k + 1) <= affordable)}
