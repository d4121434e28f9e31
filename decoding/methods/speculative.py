"""Speculative decoding (Leviathan et al., arXiv 2211.17192): K draft passes, then one target pass."""

from collections.abc import Generator

from decoding.methods.decoder import Decoder, Verdict, confident
from decoding.runtime.sampling import Choice


def speculative(decoder: Decoder) -> Generator[Verdict]:
    draft, text, settings = decoder.draft, decoder.text, decoder.settings
    while True:
        guesses: list[Choice] = []
        for passes in range(1, min(settings.speculative_k, decoder.room) + 1):
            path = [guess.token for guess in guesses]
            logits = draft.run((text + path)[len(draft) :], rows=1)  # [1, vocabulary]
            guesses += decoder.draft_sampler.pick(logits, text, [path])
            guesses = confident(guesses, settings.speculative_confidence)
            if len(guesses) < passes:
                break

        verdict = decoder.verify(guesses)
        draft.truncate(len(text) + verdict.accepted)
        text += verdict.tokens
        yield verdict
