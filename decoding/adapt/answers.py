"""Generates the training data: a model's answers, in batches."""

import functools
import os
from typing import NamedTuple

import numpy as np
import torch

from decoding.adapt.features import TargetFeatures
from decoding.runtime.context import Context
from decoding.runtime.runner import Runner


class Answer(NamedTuple):
    tokens: list[int]  # the prompt, then the answer
    prompt_length: int


def write_answers(
    runner: Runner,
    prompts: list[list[int]],
    *,
    stop_ids: frozenset[int],
    limit: int,
    temperature: float,
    seed: int,
    features: TargetFeatures | None = None,
) -> list[Answer]:
    """Decode `prompts` as one batch: each is a branch of a token tree, whose root is their common prefix.

    If the runner is the target, `features` stores its hidden states. That saves a second pass over each text.
    """
    longest = max(map(len, prompts))
    if len(prompts) > 1 and (runner.recurrent or longest > runner.rope.original_length):  # they can't share a tree
        alone = functools.partial(write_answers, runner, stop_ids=stop_ids, limit=limit, temperature=temperature)
        return [alone([prompt], seed=seed + index, features=features)[0] for index, prompt in enumerate(prompts)]
    generator = torch.Generator(runner.device).manual_seed(seed)
    texts = [prompt.copy() for prompt in prompts]
    prefix = list(os.path.commonprefix([prompt[:-1] for prompt in prompts]))  # noqa: RUF071
    runner.reserve(sum(map(len, prompts)) + limit * len(prompts))
    with Context(runner, layers=features.layers if features else ()) as context:
        context.begin_prompt(longest)
        while context.prefill(prefix):
            pass
        tips = {}  # for each unfinished sequence, the index of its last token in the context
        rows = []  # for each sequence, the indices of all its tokens there
        for index, prompt in enumerate(prompts):
            suffix = prompt[len(prefix) : -1]
            chain = [len(prefix) - 1, *range(len(context), len(context) + len(suffix))]
            if suffix:
                context.run(suffix, parents=chain[:-1], rows=0)
            tips[index] = chain[-1]
            rows.append([*range(len(prefix)), *chain[1:]])
        for _ in range(limit):
            first = len(context)
            logits = context.run([texts[index][-1] for index in tips], parents=list(tips.values()))
            context.truncate(len(context))  # frees a recurrent model's earlier states
            if temperature > 0:  # Gumbel-max sampling
                logits = logits / temperature - torch.empty_like(logits).exponential_(generator=generator).log()
            for row, (index, token) in enumerate(zip(tips, logits.argmax(dim=1).tolist(), strict=True), first):
                texts[index].append(token)
                rows[index].append(row)
            tips = {index: rows[index][-1] for index in tips if texts[index][-1] not in stop_ids}
            if not tips:
                break
        if features:
            for text, indices in zip(texts, rows, strict=True):
                features.store(text, context.features(features.layers, np.array(indices)))
    return [Answer(text, len(prompt)) for text, prompt in zip(texts, prompts, strict=True)]
