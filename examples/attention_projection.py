"""A Llama-style QKV projection with RoPE and the write to the KV cache, as one kernel. Needs torch.

The epilogue is plain torch code, so the same function checks the kernel.
"""

import torch

from catlass_py import Gemm

TOKENS, HIDDEN, HEADS, KV_HEADS, HEAD, POSITIONS, SLOTS = 24, 256, 4, 2, 64, 512, 96


def rotate_half(x):
    first, second = x.chunk(2, dim=-1)
    return torch.cat((-second, first), dim=-1)


def project(acc, cos_table, sin_table, positions, k_cache, v_cache, slots):
    parts = acc.split([HEADS * HEAD, KV_HEADS * HEAD, KV_HEADS * HEAD], dim=-1)
    q, k, v = (part.unflatten(-1, (-1, HEAD)) for part in parts)
    cos, sin = cos_table[positions].unsqueeze(1), sin_table[positions].unsqueeze(1)
    q, k = (x * cos + rotate_half(x) * sin for x in (q, k))
    return (
        q.half(),
        k_cache.index_copy(0, slots, k.half().flatten(1)),
        v_cache.index_copy(0, slots, v.half().flatten(1)),
    )


def main():
    torch.manual_seed(0)
    x = torch.randn(TOKENS, HIDDEN).half()
    weight = (torch.randn((HEADS + 2 * KV_HEADS) * HEAD, HIDDEN) / HIDDEN**0.5).half()
    frequencies = 10000 ** -(torch.arange(0, HEAD, 2) / HEAD)
    angles = torch.outer(torch.arange(POSITIONS), frequencies).repeat(1, 2)
    k_cache, v_cache = torch.randn(2, SLOTS, KV_HEADS * HEAD).half()
    inputs = {
        "cos_table": angles.cos(),
        "sin_table": angles.sin(),
        "positions": torch.randint(POSITIONS, (TOKENS,)),
        "k_cache": k_cache,
        "v_cache": v_cache,
        "slots": torch.randperm(SLOTS)[:TOKENS],
    }
    golden = project(x.float() @ weight.float().T, **inputs)

    q = torch.empty(TOKENS, HEADS, HEAD, dtype=torch.float16)
    Gemm(project)(x, weight.T, out=(q, k_cache, v_cache), **inputs)

    torch.testing.assert_close((q, k_cache, v_cache), golden)
    print(f"The queries of {TOKENS} tokens and both caches agree with torch.")


if __name__ == "__main__":
    main()
