"""The fused kernels, in Triton. Each does what one stage of `Pass` or `CachedPass` does, with fp32 arithmetic.

Every tensor is contiguous. A model's sizes are constants and a step's are arguments, so a model compiles each
kernel once. A name that ends in `_BLOCK` is a power of two, and lanes beyond the real size are masked.
"""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl


@triton.jit
def add_norm(
    hidden: tl.tensor,  # [n, WIDTH]
    update: tl.tensor,  # [n, WIDTH]
    weight: tl.tensor,  # [WIDTH]
    summed: tl.tensor,  # [n, WIDTH], written
    normed: tl.tensor,  # [n, WIDTH], written
    WIDTH: tl.constexpr,
    WIDTH_BLOCK: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    """One program for each token."""
    column = tl.arange(0, WIDTH_BLOCK)
    inside = column < WIDTH
    at = tl.program_id(0) * WIDTH + column
    scale = tl.load(weight + column, mask=inside, other=0.0).to(tl.float32)
    x = tl.load(hidden + at, mask=inside, other=0.0).to(tl.float32)
    x += tl.load(update + at, mask=inside, other=0.0).to(tl.float32)
    rounded = x.to(summed.dtype.element_ty)
    tl.store(summed + at, rounded, mask=inside)
    x = rounded.to(tl.float32)
    x *= tl.rsqrt(tl.sum(x * x, axis=0) / WIDTH + EPSILON)
    tl.store(normed + at, (x * scale).to(normed.dtype.element_ty), mask=inside)


@triton.jit
def rotate_store(
    qkv: tl.tensor,  # [n, HEADS + 2 * KV_HEADS, SIZE]
    query_norm: tl.tensor,  # [SIZE], read only if NORMED
    key_norm: tl.tensor,  # [SIZE], read only if NORMED
    cos: tl.tensor,  # [position, SIZE]
    sin: tl.tensor,  # [position, SIZE]
    positions: tl.tensor,  # [n]
    writes: tl.tensor,  # [n]
    queries: tl.tensor,  # [n, HEADS, SIZE], written
    cache: tl.tensor,  # [2 * KV_HEADS, slots, SIZE], written
    slots: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
    NORMED: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    """One program for each token and block of heads. Value heads go to the cache unchanged."""
    token = tl.program_id(0)
    head = (tl.program_id(1) * HEAD_BLOCK + tl.arange(0, HEAD_BLOCK))[:, None]
    column = tl.arange(0, SIZE_BLOCK)[None, :]
    partner = (column + SIZE // 2) % SIZE  # RoPE turns each column with the one half a head away
    in_head = column < SIZE
    inside = (head < HEADS + 2 * KV_HEADS) & in_head
    is_query = head < HEADS

    source = qkv + (token * (HEADS + 2 * KV_HEADS) + head) * SIZE
    raw = tl.load(source + column, mask=inside, other=0.0).to(tl.float32)
    x = raw
    y = tl.load(source + partner, mask=inside, other=0.0).to(tl.float32)
    if NORMED:
        scale = tl.rsqrt(tl.sum(raw * raw, axis=1) / SIZE + EPSILON)[:, None]
        query_x = tl.load(query_norm + column, mask=in_head, other=0.0).to(tl.float32)
        query_y = tl.load(query_norm + partner, mask=in_head, other=0.0).to(tl.float32)
        key_x = tl.load(key_norm + column, mask=in_head, other=0.0).to(tl.float32)
        key_y = tl.load(key_norm + partner, mask=in_head, other=0.0).to(tl.float32)
        x *= scale * tl.where(is_query, query_x, key_x)
        y *= scale * tl.where(is_query, query_y, key_y)
    angle = tl.load(positions + token) * SIZE + column
    x *= tl.load(cos + angle, mask=in_head, other=0.0).to(tl.float32)
    y *= tl.load(sin + angle, mask=in_head, other=0.0).to(tl.float32)
    result = tl.where(head < HEADS + KV_HEADS, x + y, raw).to(cache.dtype.element_ty)

    tl.store(queries + (token * HEADS + head) * SIZE + column, result, mask=inside & is_query)
    slot = (head - HEADS) * slots + tl.load(writes + token)
    tl.store(cache + slot * SIZE + column, result, mask=inside & (head >= HEADS))


@triton.jit
def attend_split(
    queries: tl.tensor,  # [n, HEADS, SIZE]
    cache: tl.tensor,  # [2 * KV_HEADS, slots, SIZE]
    reads: tl.tensor,  # [window]
    visible: tl.tensor,  # [n, window]
    entries: tl.tensor,  # [1]
    parts: tl.tensor,  # [n, HEADS, SPLITS, SIZE], written: each split's weighted sum of values
    statistics: tl.tensor,  # [n, HEADS, SPLITS, 2], written: its highest score, and the sum of its weights
    count: tl.tensor,  # n
    window: tl.tensor,
    slots: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    SCALE: tl.constexpr,
    SPLITS: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    ENTRY_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
) -> None:
    """Attention over every SPLITS-th block of entries, read straight from their slots.

    One program for each split, key head and block of that head's queries. Without splits, a few key heads would leave
    most of a GPU idle. The work follows `entries`, so a wide window costs nothing.
    """
    split = tl.program_id(0)
    kv_head = tl.program_id(1)
    end = tl.load(entries).to(tl.int32)
    start = split * ENTRY_BLOCK
    if start < end:
        row = tl.program_id(2) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)
        token = row // (HEADS // KV_HEADS)
        query = token * HEADS + kv_head * (HEADS // KV_HEADS) + row % (HEADS // KV_HEADS)
        column = tl.arange(0, SIZE_BLOCK)[None, :]
        real = token < count
        inside = real[:, None] & (column < SIZE)
        q = tl.load(queries + query[:, None] * SIZE + column, mask=inside, other=0.0)

        highest = tl.full((ROW_BLOCK,), -1e30, tl.float32)  # finite, for a row that sees nothing in this split
        total = tl.full((ROW_BLOCK,), 0.0, tl.float32)
        mixed = tl.full((ROW_BLOCK, SIZE_BLOCK), 0.0, tl.float32)
        while start < end:
            entry = start + tl.arange(0, ENTRY_BLOCK)
            present = entry < end
            slot = tl.load(reads + entry, mask=present, other=0)[:, None]
            stored = present[:, None] & (column < SIZE)
            keys = tl.load(cache + (kv_head * slots + slot) * SIZE + column, mask=stored, other=0.0)
            values = tl.load(cache + ((KV_HEADS + kv_head) * slots + slot) * SIZE + column, mask=stored, other=0.0)
            pair = token[:, None] * window + entry[None, :]
            seen = tl.load(visible + pair, mask=real[:, None] & present[None, :], other=0)

            scores = tl.where(seen != 0, tl.dot(q, tl.trans(keys)) * SCALE, float("-inf"))
            higher = tl.maximum(highest, tl.max(scores, axis=1))
            shares = tl.exp(scores - higher[:, None])
            fade = tl.exp(highest - higher)
            total = total * fade + tl.sum(shares, axis=1)
            mixed = mixed * fade[:, None] + tl.dot(shares.to(values.dtype), values)
            highest = higher
            start += SPLITS * ENTRY_BLOCK

        part = query * SPLITS + split
        tl.store(parts + part[:, None] * SIZE + column, mixed, mask=inside)
        tl.store(statistics + 2 * part, highest, mask=real)
        tl.store(statistics + 2 * part + 1, total, mask=real)


@triton.jit
def attend_join(
    parts: tl.tensor,  # as `attend_split` wrote them
    statistics: tl.tensor,
    entries: tl.tensor,  # [1]
    mixed: tl.tensor,  # [n, heads, SIZE], written
    SIZE: tl.constexpr,
    SPLITS: tl.constexpr,
    ENTRY_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
) -> None:
    """One program for each token and head. Splits that start past the last entry wrote nothing."""
    query = tl.program_id(0)
    split = tl.arange(0, SPLITS)
    column = tl.arange(0, SIZE_BLOCK)
    written = split * ENTRY_BLOCK < tl.load(entries)
    part = query * SPLITS + split
    highest = tl.load(statistics + 2 * part, mask=written, other=-1e30)
    totals = tl.load(statistics + 2 * part + 1, mask=written, other=0.0)
    inside = written[:, None] & (column < SIZE)[None, :]
    sums = tl.load(parts + part[:, None] * SIZE + column[None, :], mask=inside, other=0.0)
    fade = tl.exp(highest - tl.max(highest, axis=0))
    result = tl.sum(sums * fade[:, None], axis=0) / tl.sum(totals * fade, axis=0)
    tl.store(mixed + query * SIZE + column, result.to(mixed.dtype.element_ty), mask=column < SIZE)


@triton.jit
def activate(
    gate_up: tl.tensor,  # [n, 2 * INNER]
    gated: tl.tensor,  # [n, INNER], written
    INNER: tl.constexpr,
    INNER_BLOCK: tl.constexpr,
) -> None:
    """One program for each token and block of columns."""
    token = tl.program_id(0)
    column = tl.program_id(1) * INNER_BLOCK + tl.arange(0, INNER_BLOCK)
    inside = column < INNER
    gate = tl.load(gate_up + token * 2 * INNER + column, mask=inside, other=0.0).to(tl.float32)
    up = tl.load(gate_up + (token * 2 + 1) * INNER + column, mask=inside, other=0.0).to(tl.float32)
    result = gate / (1 + tl.exp(-gate)) * up
    tl.store(gated + token * INNER + column, result.to(gated.dtype.element_ty), mask=inside)


@triton.jit
def project_lora(
    x: tl.tensor,  # [n, INPUTS]
    weight: tl.tensor,  # [OUTPUTS, INPUTS]
    bias: tl.tensor,  # [OUTPUTS], read only if BIASED
    lora_in: tl.tensor,  # [RANK, INPUTS]
    lora_out: tl.tensor,  # [OUTPUTS, RANK]
    is_mask: tl.tensor,  # [n]
    y: tl.tensor,  # [n, OUTPUTS], written
    count: tl.tensor,  # n
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    RANK: tl.constexpr,
    BIASED: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    INPUT_BLOCK: tl.constexpr,
    OUTPUT_BLOCK: tl.constexpr,
    RANK_BLOCK: tl.constexpr,
) -> None:
    """One program for each block of outputs and of tokens. Each works out the small product with `lora_in` itself."""
    output = (tl.program_id(0) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK))[None, :]
    token = (tl.program_id(1) * ROW_BLOCK + tl.arange(0, ROW_BLOCK))[:, None]
    rank = tl.arange(0, RANK_BLOCK)
    result = tl.full((ROW_BLOCK, OUTPUT_BLOCK), 0.0, tl.float32)
    low = tl.full((ROW_BLOCK, RANK_BLOCK), 0.0, tl.float32)
    for start in range(0, INPUTS, INPUT_BLOCK):
        column = start + tl.arange(0, INPUT_BLOCK)
        across, down = column[None, :], column[:, None]
        rows = tl.load(x + token * INPUTS + across, mask=(token < count) & (across < INPUTS), other=0.0)
        full = tl.load(weight + output * INPUTS + down, mask=(output < OUTPUTS) & (down < INPUTS), other=0.0)
        thin = tl.load(
            lora_in + rank[None, :] * INPUTS + down, mask=(rank[None, :] < RANK) & (down < INPUTS), other=0.0
        )
        result = tl.dot(rows, full, result)
        low = tl.dot(rows, thin, low)
    low = tl.where(tl.load(is_mask + token, mask=token < count, other=0) != 0, low, 0.0)
    back = tl.load(
        lora_out + output * RANK + rank[:, None], mask=(output < OUTPUTS) & (rank[:, None] < RANK), other=0.0
    )
    result = tl.dot(low.to(back.dtype), back, result)
    if BIASED:
        result += tl.load(bias + output, mask=output < OUTPUTS, other=0.0).to(tl.float32)
    tl.store(y + token * OUTPUTS + output, result.to(y.dtype.element_ty), mask=(token < count) & (output < OUTPUTS))
