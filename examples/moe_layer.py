"""The routed experts of a DeepSeek-style MoE layer in W8A8, as three kernels. Needs torch.

The epilogues are plain torch code, so the same functions check the kernels, expert by expert.
"""

import torch
import torch.nn.functional as F

from catlass_py import Gemm, GroupedGemm

TOKENS, HIDDEN, INNER, EXPERTS, TOP = 48, 256, 128, 8, 2


def quantise(x):
    scale = x.abs().amax(dim=-1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale


def route(logits):
    weights, experts = logits.softmax(dim=-1).topk(TOP, dim=-1)
    return weights / weights.sum(dim=-1, keepdim=True), experts


def swiglu_quant(acc, token_scale, channel_scale):
    gate, up = (acc * token_scale * channel_scale).chunk(2, dim=-1)
    return quantise(F.silu(gate) * up)


def finalize(acc, token_scale, channel_scale, weight, token, residual):
    return residual.index_add(0, token, acc * token_scale * channel_scale * weight)


def main():
    torch.manual_seed(0)
    x, router = torch.randn(TOKENS, HIDDEN), torch.randn(EXPERTS, HIDDEN) / HIDDEN**0.5
    w_up, up_scale = (t.mT for t in quantise(torch.randn(EXPERTS, 2 * INNER, HIDDEN) / HIDDEN**0.5))
    w_down, down_scale = (t.mT for t in quantise(torch.randn(EXPERTS, HIDDEN, INNER) / INNER**0.5))

    weights, experts = map(torch.from_numpy, Gemm(route)(x, router.T))

    # The vendor's routing is a kernel of its own: it sorts the tokens by expert.
    order = experts.flatten().argsort(stable=True)
    token, weight = order // TOP, weights.reshape(-1, 1)[order]
    groups = experts.flatten().bincount(minlength=EXPERTS)
    codes, scale = quantise(x[token])

    hidden, hidden_scale = GroupedGemm(swiglu_quant)(
        codes, w_up, groups=groups, token_scale=scale, channel_scale=up_scale
    )
    scales = {"token_scale": hidden_scale, "channel_scale": down_scale}
    result = GroupedGemm(finalize)(
        hidden, w_down, groups=groups, weight=weight, token=token, residual=x, **scales
    )

    torch.testing.assert_close((weights, experts.long()), route(x @ router.T))
    hidden, hidden_scale, result = map(torch.from_numpy, (hidden, hidden_scale, result))
    golden = x
    for expert, rows in enumerate(torch.arange(len(token)).split(groups.tolist())):
        acc = codes[rows].int() @ w_up[expert].int()
        want, want_scale = swiglu_quant(acc, scale[rows], up_scale[expert])
        # A value that lies on a tie may round either way, so the next kernel gets our codes.
        torch.testing.assert_close(hidden[rows], want, rtol=0, atol=1)
        torch.testing.assert_close(hidden_scale[rows], want_scale)
        acc = hidden[rows].int() @ w_down[expert].int()
        golden = finalize(acc, want_scale, down_scale[expert], weight[rows], token[rows], golden)
    torch.testing.assert_close(result, golden)
    print(f"{TOKENS} tokens through {TOP} of {EXPERTS} experts agree with torch.")


if __name__ == "__main__":
    main()
