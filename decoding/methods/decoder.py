"""What every method works with, and the one rule for accepting drafted tokens."""

import itertools
import math
from dataclasses import dataclass

from decoding.methods.tree import TreeChange
from decoding.runtime.context import Context
from decoding.runtime.sampling import Choice, Sampler
from decoding.settings import Settings


@dataclass
class Verdict:
    """What one target pass made of a draft."""

    guesses: list[Choice]
    picks: list[Choice]  # the target's own token after each prefix of the guesses
    accepted: int
    tree: TreeChange | None = None

    @property
    def tokens(self) -> list[int]:
        """The accepted guesses, then the corrected or bonus token."""
        return [pick.token for pick in self.picks[: self.accepted + 1]]


class Decoder:
    """One lane's state. Between rounds the target's cache holds all of `text` but its last token."""

    def __init__(self, prompt_ids: list[int], settings: Settings, target: Context, draft: Context) -> None:
        self.text, self.settings, self.target, self.draft = prompt_ids.copy(), settings, target, draft
        self.target_sampler = Sampler(settings, target.runner.vocabulary, len(prompt_ids))
        self.draft_sampler = Sampler(settings, target.runner.vocabulary, len(prompt_ids))
        self._end = len(prompt_ids) + settings.max_new_tokens

    @property
    def room(self) -> int:
        """How many guesses could still be delivered, beside the target's own token."""
        return self._end - len(self.text) - 1

    def verify(self, guesses: list[Choice]) -> Verdict:
        """One target pass. The target picks its own token everywhere; guesses stand while they equal it."""
        drafted = [guess.token for guess in guesses]
        logits = self.target.run([self.text[-1], *drafted])  # [guesses + 1, vocabulary]
        picks = self.target_sampler.pick(logits, self.text, [drafted[:length] for length in range(len(logits))])
        accepted = next((i for i, token in enumerate(drafted) if token != picks[i].token), len(drafted))
        self.target.truncate(len(self.text) + accepted)
        return Verdict(guesses, picks, accepted)


def confident(guesses: list[Choice], threshold: float) -> list[Choice]:
    """The longest start of `guesses` that the draft thinks is right with at least this probability."""
    log_ps = itertools.accumulate(guess.log_p for guess in guesses)
    return guesses[: sum(math.exp(log_p) >= threshold for log_p in log_ps)]
