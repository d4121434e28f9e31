"""Turns a method's verdicts into the trace's rounds. All of this runs off the lane's clock."""

import math
from typing import NamedTuple

import torch

from decoding.methods.decoder import Verdict
from decoding.methods.tree import Branch, TreeChange
from decoding.models.text import Detokenizer, Labels
from decoding.runtime.sampling import Choice
from decoding.trace import format as trace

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
        pairs = zip([*verdict.guesses, verdict.picks[-1]], verdict.picks, strict=True)
        contested = [[guess.token, pick.token] for guess, pick in pairs]
        picks, guesses = (_views(choices, contested, self._labels) for choices in (verdict.picks, verdict.guesses))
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


class _View(NamedTuple):
    """One model's distribution at one position."""

    p: dict[int, float]  # of the draft's and the target's token there
    top: list[tuple[str, float]]
    margin: float | None

    def belief(self, token: int) -> trace.Belief:
        return trace.Belief(p=self.p[token], top=self.top)


def _views(choices: list[Choice], contested: list[list[int]], labels: Labels) -> list[_View]:
    """All rows at once and in one transfer: on a GPU a round is over in milliseconds."""
    if not choices:
        return []
    logits = torch.stack([choice.logits for choice in choices])  # [rows, vocabulary]
    best, best_ids = logits.topk(_ALTERNATIVES)
    if choices[0].scores.data_ptr() != choices[0].logits.data_ptr():  # sampled: the noise decided
        best = torch.stack([choice.scores for choice in choices]).topk(2).values
    ids = torch.cat([torch.tensor(contested[: len(choices)], device=logits.device), best_ids], dim=1)
    rows = torch.cat([ids, logits.softmax(dim=1).gather(1, ids), best[:, :1] - best[:, 1:2]], dim=1).tolist()
    views = []
    for *row, margin in rows:
        pairs = [(int(id_), _short(p)) for id_, p in zip(row[: len(row) // 2], row[len(row) // 2 :], strict=True)]
        top = [(labels[id_], p) for id_, p in pairs[-_ALTERNATIVES:] if p > 0]
        views.append(_View(dict(pairs), top, _short(margin) if math.isfinite(margin) else None))
    return views


def _short(value: float) -> float:
    return float(f"{value:.4g}")
