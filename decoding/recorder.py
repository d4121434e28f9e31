"""Turns a method's verdicts into the trace's rounds. All of this runs off the lane's clock."""

import math

import torch

from decoding import trace
from decoding.methods.decoder import Verdict
from decoding.methods.tree import Branch, TreeChange
from decoding.sampling import Choice
from decoding.text import Detokenizer, Labels

_ALTERNATIVES = 3


class Recorder:
    """Fills one lane of a trace, and decides when the lane stops."""

    def __init__(
        self, lane: trace.Lane, labels: Labels, prompt_ids: list[int], stop_ids: frozenset[int], limit: int
    ) -> None:
        self._lane, self._labels, self._stop_ids, self._limit = lane, labels, stop_ids, limit
        self._detokenizer = Detokenizer(labels.tokenizer, prompt_ids)

    def record(self, verdict: Verdict, spans: list[trace.Span], end: float) -> trace.Round:
        lane, tokens = self._lane, []
        picks, guesses = self._views(verdict.picks), self._views(verdict.guesses)
        for position, id_, state in self._states(verdict):
            token = trace.Token(
                id=id_,
                text=self._labels[id_],
                state=state,
                target=picks[position].belief(id_),
                draft=guesses[position].belief(id_) if position < len(guesses) else None,
                margin=picks[position].margin,
            )
            if token.delivered:
                self._deliver(token)
            tokens.append(token)
        start = lane.rounds[-1].end if lane.rounds else 0
        tree = verdict.tree and self._tree(verdict.tree)
        lane.rounds.append(trace.Round(start=start, end=end, spans=spans, tokens=tokens, tree=tree))
        return lane.rounds[-1]

    def _states(self, verdict: Verdict) -> list[tuple[int, int, trace.State]]:
        """(position, id, state) of each token. Nothing after an accepted end-of-text is delivered."""
        states: list[tuple[int, int, trace.State]] = []
        ended = False
        for position, guess in enumerate(verdict.guesses):
            if ended or position > verdict.accepted:
                states.append((position, guess.token, "discarded"))
            elif position == verdict.accepted:
                states.append((position, guess.token, "rejected"))
            else:
                states.append((position, guess.token, "accepted"))
                ended = guess.token in self._stop_ids
        if not ended:
            own: trace.State = "bonus" if verdict.accepted == len(verdict.guesses) else "corrected"
            states.append((verdict.accepted, verdict.tokens[-1], own))
        return states

    def _deliver(self, token: trace.Token) -> None:
        lane = self._lane
        lane.token_ids.append(token.id)
        if token.id in self._stop_ids:
            lane.stop_reason = "eos"
        elif len(lane.token_ids) == self._limit:
            lane.stop_reason = "length"
        token.text = self._detokenizer.push(token.id, last=lane.stop_reason is not None)
        lane.text += token.text.removesuffix(self._labels[token.id]) if lane.stop_reason == "eos" else token.text

    def _views(self, choices: list[Choice]) -> list["_View"]:
        return [_View(choice, self._labels) for choice in choices]

    def _tree(self, change: TreeChange) -> trace.Tree:
        def nodes(branches: list[Branch]) -> list[trace.Node]:
            return [
                trace.Node(
                    id=child.id,
                    parent=parent.id,
                    token=choice.token,
                    text=self._labels[choice.token],
                    p=_short(math.exp(choice.log_p)),
                )
                for parent, child, choice in branches
            ]

        return trace.Tree(
            root=change.root,
            layers=[nodes(layer) for layer in change.layers],
            query=change.query,
            hit=change.hit,
            next_root=change.next_root,
            refill=nodes(change.refill),
        )


class _View:
    """One model's distribution at one position."""

    def __init__(self, choice: Choice, labels: Labels) -> None:
        self._p = choice.logits.softmax(dim=0)
        logits, ids = choice.logits.topk(min(_ALTERNATIVES, len(self._p)))
        top = zip(ids.tolist(), self._p[ids].tolist(), strict=True)
        self._top = [(labels[id_], _short(p)) for id_, p in top if p > 0]
        sampled = choice.scores.data_ptr() != choice.logits.data_ptr()
        first, second = (torch.topk(choice.scores, 2).values if sampled else logits[:2]).tolist()
        self.margin = _short(first - second) if math.isfinite(second) else None

    def belief(self, token: int) -> trace.Belief:
        return trace.Belief(p=_short(float(self._p[token])), top=self._top)


def _short(value: float) -> float:
    return float(f"{value:.4g}")
