"""CARD (Zhou et al., arXiv 2508.04462): the draft grows a tree cache; the target queries and corrects it."""

from collections.abc import Generator

from decoding.methods.decoder import Decoder, Verdict
from decoding.methods.tree import Tree
from decoding.runtime.overlap import Overlap


def card(decoder: Decoder) -> Generator[Verdict]:
    tree = Tree(decoder.draft, decoder.draft_sampler, decoder.text, decoder.settings.card_width)
    schedule = _overlapped if decoder.settings.card_schedule == "overlapped" else _taking_turns
    return schedule(decoder, tree)


def _overlapped(decoder: Decoder, tree: Tree) -> Generator[Verdict]:
    """The paper's schedule. After a miss the query is empty: one plain token while the tree regrows."""
    settings = decoder.settings

    def grow() -> None:
        for _ in range(min(settings.card_ratio, min(settings.card_depth, decoder.room) - tree.depth)):
            tree.grow()

    with Overlap(decoder.target.runner, decoder.draft.runner, settings.card_draft_cores) as overlap:
        while True:
            query = tree.query(min(settings.card_path_limit, decoder.room), settings.card_confidence)
            with overlap.drafting(grow):
                verdict = decoder.verify(query)
            verdict.tree = tree.correct(verdict.tokens)
            decoder.text += verdict.tokens
            yield verdict


def _taking_turns(decoder: Decoder, tree: Tree) -> Generator[Verdict]:
    """For one shared device, where drafting at the same time would slow the target."""
    settings = decoder.settings
    while True:
        limit = min(settings.card_path_limit, decoder.room)
        while tree.depth < limit and tree.confidence >= settings.card_confidence:
            tree.grow()
        verdict = decoder.verify(tree.query(limit, settings.card_confidence))
        verdict.tree = tree.correct(verdict.tokens)
        decoder.text += verdict.tokens
        yield verdict
