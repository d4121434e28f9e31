"""The decoding methods. Each is an endless generator of rounds; the race stops it."""

from collections.abc import Callable, Generator

from decoding.methods.baseline import baseline
from decoding.methods.card import card
from decoding.methods.decoder import Decoder, Verdict
from decoding.methods.pard import pard
from decoding.methods.speculative import speculative
from decoding.settings import Method

ROUNDS: dict[Method, Callable[[Decoder], Generator[Verdict]]] = {
    "baseline": baseline,
    "speculative": speculative,
    "pard": pard,
    "card": card,
}
