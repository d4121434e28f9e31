"""Plain decoding: one target pass, one token."""

from collections.abc import Generator

from decoding.methods.decoder import Decoder, Verdict


def baseline(decoder: Decoder) -> Generator[Verdict]:
    while True:
        verdict = decoder.verify([])
        decoder.text += verdict.tokens
        yield verdict
