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
        paths = []  # for each sequence: -1, then the indices of its tokens in the context
        for prompt in prompts:
            suffix = prompt[len(prefix) : -1]
            chain = [len(prefix) - 1, *range(len(context), len(context) + len(suffix))]
            if suffix:
                context.run(suffix, parents=chain[:-1], rows=0)
            paths.append([*range(-1, len(prefix) - 1), *chain])
        running = list(range(len(prompts)))
        for _ in range(limit):
            first, parents = len(context), [paths[index][-1] for index in running]
            logits = context.run([texts[index][-1] for index in running], parents=parents)
            context.truncate(len(context))  # frees a recurrent model's earlier states
            if temperature > 0:  # Gumbel-max sampling
                logits = logits / temperature - torch.empty_like(logits).exponential_(generator=generator).log()
            for row, (index, token) in enumerate(zip(running, logits.argmax(dim=1).tolist(), strict=True), first):
                texts[index].append(token)
                paths[index].append(row)
            running = [index for index in running if texts[index][-1] not in stop_ids]
            if not running:
                break
        if features:
            for text, path in zip(texts, paths, strict=True):
                features.store(text, context.features(features.layers, np.array(path[1:])))
    return [Answer(text, len(prompt)) for text, prompt in zip(texts, prompts, strict=True)]
