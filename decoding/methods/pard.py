"""PARD (An et al., arXiv 2504.18583): one draft pass proposes K tokens, through K-1 mask slots."""

from collections.abc import Generator

from decoding.methods.decoder import Decoder, Verdict, confident


def pard(decoder: Decoder) -> Generator[Verdict]:
    draft, text, settings = decoder.draft, decoder.text, decoder.settings
    while True:
        guesses = []
        if k := min(settings.pard_k, decoder.room):
            # The last real token predicts the first guess, and each mask slot one more.
            logits = draft.run(text[len(draft) :], masks=k - 1, rows=k)  # [k, vocabulary]
            draft.truncate(len(text))  # mask slots never stay in the cache
            # A slot can't know the guesses before it. Repeating a known token only places it.
            guesses = decoder.draft_sampler.pick(logits, text, [text[-1:] * slot for slot in range(k)])

        verdict = decoder.verify(confident(guesses, settings.pard_confidence))
        text += verdict.tokens
        yield verdict
