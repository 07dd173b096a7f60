"""Torch code as an epilogue gives what torch gives, or is refused at the user's line."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fuse
from catlass_py.errors import ArgumentError, CatlassError

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

M, N, HEAD = 12, 64, 16
RANDOM = torch.Generator().manual_seed(0)


def randn(*shape):
    return torch.randn(shape, generator=RANDOM)


X, EYE, ROW, TABLE = 3 * randn(M, N), torch.eye(N), randn(N), randn(40, N)
COS, SIN = randn(40, HEAD), randn(40, HEAD)
INPUTS = {
    "bias": randn(N),
    "mask": randn(M, N) > 0,
    "rows": torch.randperm(40, generator=RANDOM)[:M],
    "labels": torch.tensor([3, -100, 63, 0, *range(8)]),
    "base": randn(40, N),
    "codes": (40 * randn(M, N)).clamp(-128, 127).to(torch.int8),
}


def trained(module):
    for each in module.parameters():
        each.data = randn(*each.shape)
    return module.eval()


class LlamaRMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(N))
        self.register_buffer("shift", torch.zeros(N))

    def forward(self, hidden_states):
        input_dtype = hidden_states.dtype
        hidden_states = hidden_states.to(torch.float32)
        variance = hidden_states.pow(2).mean(-1, keepdim=True)
        hidden_states = hidden_states * torch.rsqrt(variance + 1e-6)
        return self.weight * hidden_states.to(input_dtype) + self.shift


def rotate_half(x):
    x1, x2 = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return torch.cat((-x2, x1), dim=-1)


def rope(acc, rows):
    q = acc.view(acc.size(0), -1, HEAD)
    return (q * COS[rows].unsqueeze(1)) + (rotate_half(q) * SIN[rows].unsqueeze(1))


def clamped_swiglu(acc):
    gate, up = acc[..., ::2], acc[..., 1::2]
    gate, up = gate.clamp(min=None, max=7.0), up.clamp(min=-7.0, max=7.0)
    return (up + 1) * (gate * torch.sigmoid(gate * 1.702))


def per_token_int8(acc):
    scale = acc.abs().max(dim=-1, keepdim=True)[0].clamp(min=1e-5) / 127
    return (acc / scale).round().clamp(-128, 127).to(torch.int8), scale


def per_block_fp8(acc):
    m, n = acc.shape
    blocks = acc.view(m, -1, 32)
    top = blocks.abs().float().amax(dim=2).view(m, -1).clamp(1e-4)
    codes = (blocks * (448.0 / top.unsqueeze(2))).to(torch.float8_e4m3fn)
    return codes.view(m, n), (top / 448.0).view(m, -1)


def routing(acc):
    weights, experts = torch.topk(F.softmax(acc, dim=1, dtype=torch.float), 4, dim=-1)
    weights /= weights.sum(dim=-1, keepdim=True)
    return weights.to(acc.dtype), experts


def halves_in_place(acc):
    gate, up = acc.chunk(2, dim=-1)
    gate.clamp_(max=1).mul_(2)
    return F.silu(gate, inplace=True) * up


def two_names(acc):
    y = same = acc.exp()
    kept = y.clone()
    y += 1
    return same * kept


def adds_to_a_tensor(acc):
    total = torch.zeros(N)
    total += acc
    return total


CASES = [
    *(rope, clamped_swiglu, per_token_int8, per_block_fp8, routing, halves_in_place, two_names),
    *(F.gelu, F.silu, torch.relu, F.softplus, F.logsigmoid, torch.sign, torch.erf, F.glu),
    *map(trained, (LlamaRMSNorm(), nn.RMSNorm(N), nn.LayerNorm(N), nn.PReLU(N), nn.Softmax(-1))),
    *(nn.ReLU6(), nn.ELU(0.5), nn.Mish(), nn.Hardswish(), nn.Hardsigmoid(), nn.LeakyReLU(0.2)),
    trained(nn.Sequential(nn.LayerNorm(N), nn.GELU("tanh"), nn.Dropout(), nn.ReLU(inplace=True))),
    lambda acc: F.rms_norm(acc * 1e-4, (N,)),
    lambda acc: F.rms_norm((acc * 1e-2).half(), (N,)),
    lambda acc: F.layer_norm(acc.unflatten(-1, (-1, HEAD)), (HEAD,)).flatten(1),
    lambda acc: F.normalize(acc) + acc.norm(p=1, dim=-1, keepdim=True),
    lambda acc: torch.linalg.vector_norm(acc, dim=-1),
    lambda acc: acc.logsumexp(-1),
    lambda acc, labels: F.cross_entropy(acc, labels),
    lambda acc, labels: F.cross_entropy(acc, labels, reduction="none"),
    lambda acc, rows: acc.log_softmax(-1).gather(-1, rows.unsqueeze(-1)),
    lambda acc: acc.sigmoid().gather(1, acc.topk(2).indices),
    lambda acc: acc.max(dim=-1),
    lambda acc: acc.abs().min(-1).values,
    lambda acc: (acc.max(-1, True)[1], acc.float().max(), torch.max(acc, ROW)),
    lambda acc: (acc.var(dim=-1), acc.float().std(-1), torch.var(acc, -1, unbiased=False)),
    lambda acc: ((acc > 6).any(dim=-1), (acc > -6).all(dim=-1), (acc > 0).sum(dim=-1)),
    lambda acc: acc.split(24, dim=-1),
    lambda acc: torch.split(acc, [8, 40, 16], -1),
    lambda acc: acc.chunk(3, 1),
    lambda acc: acc.reshape(M, 4, HEAD).transpose(1, 2).reshape(M, N),
    lambda acc: (acc.repeat(1, 2), acc.repeat_interleave(2, dim=-1)),
    lambda acc: acc.unsqueeze(1).squeeze(-1).expand(-1, 2, -1).contiguous(),
    lambda acc: torch.stack(acc.view(M, -1, 2).unbind(-1)[::-1], dim=-1).flatten(-2),
    lambda acc: acc.squeeze(0).sum(-1) + acc.sum(-1, dtype=torch.float32),
    lambda acc: acc.narrow(1, -24, 16),
    lambda acc: (acc.to(torch.int8), acc.int(), acc.long(), acc.bool(), acc.round()),
    lambda acc: (acc * 100).int().to(torch.int8),
    lambda acc: (acc * 1000 / (acc < 5)).to(torch.float8_e4m3fn),
    lambda acc: (acc * 1e4).to(torch.float8_e5m2),
    lambda acc, codes: (acc.half() * codes, acc.to(torch.int8) * codes, codes.abs()),
    lambda acc: acc.bfloat16().type_as(ROW).to(acc.device),
    lambda acc: acc * 2 if acc.dtype == torch.float32 else acc,
    lambda acc: acc * ROW.to(acc.dtype) + torch.arange(N, device=acc.device),
    lambda acc, mask: acc.masked_fill(~mask, torch.finfo(acc.dtype).min).softmax(dim=-1),
    lambda acc, mask: (torch.where(mask, acc, 0.0), acc.where(mask, ROW), ROW.where(mask, acc)),
    lambda acc: acc.log().nan_to_num() + (1 / acc.relu()).nan_to_num(posinf=5),
    lambda acc, bias: torch.add(acc, bias, alpha=2).lerp(bias, 0.25) + torch.ones_like(acc),
    lambda acc: (ROW - acc, ROW / acc, acc < ROW, ROW.abs() ** acc.tanh(), ROW.abs() ** (acc / 9)),
    lambda acc, rows: acc + TABLE[rows] + F.embedding(rows, TABLE) + TABLE.index_select(0, rows),
    lambda acc, rows: acc[:, :8] + TABLE[rows, :8],
    lambda acc, base, rows: base.index_add(0, rows, acc, alpha=2),
    lambda acc, rows: torch.zeros(40, N).index_copy(0, rows, acc),
]


def inputs_of(function):
    names = inspect.signature(fuse(function)).parameters
    return {name: x for name, x in INPUTS.items() if name in names}


def assert_as_torch(got, want, *, types):
    got, want = (x if isinstance(x, tuple) else (x,) for x in (got, want))
    for ours, theirs in zip(got, want, strict=True):
        name = str(theirs.dtype).removeprefix("torch.")
        assert not types or ours.dtype.name == {"int64": "int32", "bool": "int8"}.get(name, name)
        assert ours.shape == theirs.shape
        rtol = 2e-3 if name == "float16" else 2e-5
        np.testing.assert_allclose(ours.astype(float), theirs.detach().double(), rtol, 2e-6)


@pytest.mark.parametrize("function", CASES)
def test_an_epilogue_and_its_reference_give_what_torch_gives(function):
    inputs = inputs_of(function)
    want = function(X.clone(), **inputs)
    assert_as_torch(Gemm(function, arch="950")(X, EYE, **inputs), want, types=True)
    assert_as_torch(fuse(function)(X, **inputs), want, types=False)


def test_parameters_and_buffers_are_read_at_every_call():
    module = trained(LlamaRMSNorm())
    gemm = Gemm(module)
    for _ in range(2):
        assert_as_torch(gemm(X, EYE), module(X), types=True)
        module.weight.data.mul_(2)
        module.shift += 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_is_not_rounded_to_the_type_that_it_scales(dtype):
    def scaled(acc):
        x = acc.to(dtype)
        return x * 1.702, 1e-8 * x, x / 70001, x.mul(0.1), x * 2

    for got, want in zip(Gemm(scaled)(X, EYE), scaled(X), strict=True):
        np.testing.assert_array_equal(got.astype("float32"), want.float())


def test_integers_narrow_on_a2():
    def narrowed(acc):
        whole = (acc * 100).int()
        return whole.clamp(-128, 127).to(torch.int8), whole.to(torch.int8)

    assert_as_torch(Gemm(narrowed, arch="A2")(X, EYE), narrowed(X), types=True)


def test_numpy_spellings_keep_their_meaning_beside_tensors():
    top, spread, codes = Gemm(
        lambda acc: ((ROW * acc).max(-1), acc.var(axis=-1), acc.astype("int8") + 0 * acc.size)
    )(X, EYE)
    np.testing.assert_array_equal(top, (ROW * X).amax(-1))
    np.testing.assert_allclose(spread, X.numpy().var(-1), 1e-5)
    np.testing.assert_array_equal(codes, X.round())
    np.testing.assert_array_equal(Gemm(adds_to_a_tensor)(X, EYE), X)


@pytest.mark.parametrize(
    "function",
    [
        lambda acc: acc.reshape(M, 4, HEAD).swapaxes(1, 2).max(-1),
        lambda acc: acc.reshape(M, 4, HEAD).transpose(0, 2, 1).max(-1),
        lambda acc: (acc.reshape(M, 4, HEAD) > 7).any(axis=-1).max(-1),
        lambda acc: acc.repeat(2, -1).clip(-1, 5).min(-1),
    ],
)
def test_a_method_of_numpy_leaves_the_value_an_array(function):
    np.testing.assert_array_equal(Gemm(function)(X, EYE), function(X.numpy()))


def reads_a_changed_base(acc):
    acc[:, :8].mul_(2)
    return acc + 1


def reads_a_changed_view(acc):
    left = acc[:, :8]
    acc.relu_()
    return left


LINEAR, DROPOUT = nn.Linear(N, N), nn.Sequential(nn.Dropout())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda acc: torch.cumsum(acc, -1), "torch.cumsum"),
        (lambda acc: acc.sort(), r"\.sort"),
        (lambda acc: acc.double(), r"\.double"),
        (lambda acc: LINEAR(acc), "F.linear"),
        (lambda acc: DROPOUT(acc), r"\.eval\(\)"),
        (lambda acc: torch.exp(acc, out=X), "torch.exp in this way.*out"),
        (lambda acc: acc.view(torch.int32), "view with a type"),
        (lambda acc: acc.topk(2, largest=False), "largest"),
        (lambda acc: F.rms_norm(acc, (8,)), "does not fit"),
        (lambda acc, labels: F.cross_entropy(acc, labels, label_smoothing=0.1), "label_smoothing"),
        (lambda acc: acc.var(-1), "NumPy and torch"),
        (lambda acc: acc.repeat(2, 1), "NumPy and torch"),
        (lambda acc: acc.transpose(0, 1), "NumPy and torch"),
        (lambda acc: acc.max(-1).values, r"max\(dim=-1\)"),
        (lambda acc: acc.max(-1)[0], "NumPy and torch"),
        (lambda acc: acc * acc.min(0)[0], "NumPy and torch"),
        (lambda acc: [*acc.max(-1)], r"max\(dim=-1\)"),
        (lambda acc, base, rows: base.index_copy_(0, rows, acc), "would change a tensor"),
        (lambda acc, bias: acc + bias[:].mul_(2), "would change a tensor"),
        (lambda acc: X.add_(acc), "would change a tensor"),
        (lambda acc: acc.int().mul_(0.5), "cannot put"),
        (reads_a_changed_base, "changed in place"),
        (reads_a_changed_view, "changed in place"),
    ],
)
def test_the_rest_is_refused_at_the_users_line(function, message):
    with pytest.raises(CatlassError, match=message) as caught:
        Gemm(function)(X, EYE, **inputs_of(function))
    assert __file__ in str(caught.value)


def test_torch_is_not_imported():
    script = (
        "import sys, numpy as np, catlass_py; x = np.eye(4, dtype='f4');"
        "catlass_py.Gemm(lambda acc: acc.float().softmax(dim=-1).to(acc.dtype))(x, x);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


SINGLE, SINGLES = torch.float32, {torch.float32}


@pytest.mark.parametrize(
    "holds",
    [
        lambda x: x.dtype == SINGLE,
        lambda x: x.dtype is SINGLE,
        lambda x: x.dtype == ROW.dtype,
        lambda x: ROW.dtype == x.dtype,
        lambda x: x.dtype in (torch.float16, torch.float32, np.int8),
        lambda x: x.dtype == torch.float32 and x.dtype == np.float32,
        lambda x: x.dtype == "float32" and x.dtype != torch.float16,
        lambda x: x.dtype is torch.float32 and np.issubdtype(x.dtype, np.floating),
        lambda x: x.dtype.is_floating_point and x.dtype.kind == "f",
        lambda x: x.dtype == x.abs().dtype and np.zeros(1, x.dtype).itemsize == 4,
        lambda x: x.half().type(x.dtype).dtype == x.half().astype(x.dtype).dtype == SINGLE,
        lambda x: (x > 0).dtype != x.dtype and (x > 0).type((x > 1).dtype).dtype != SINGLE,
    ],
)
def test_a_type_equals_both_numpys_and_torchs(holds):
    np.testing.assert_array_equal(Gemm(lambda acc: acc if holds(acc) else -acc)(X, EYE), X)


def test_a_type_is_not_looked_up_by_the_wrong_hash():
    with pytest.raises(CatlassError, match="in a tuple"):
        Gemm(lambda acc: acc if acc.dtype in SINGLES else -acc)(X, EYE)


@pytest.mark.parametrize("wrong", [-1, N])
@pytest.mark.parametrize(
    "function",
    [
        lambda acc, labels: F.cross_entropy(acc, labels, reduction="none"),
        lambda acc, labels: acc.gather(1, labels[:, None]).squeeze(1),
    ],
)
def test_an_input_that_names_no_column_is_refused(function, wrong):
    labels, out = torch.arange(M), np.full(M, 7, "float32")
    frozen = Gemm(function).freeze(X, EYE, labels=labels)
    labels[-1] = wrong
    for call in (Gemm(function), frozen):
        with pytest.raises(ArgumentError, match=f"labels holds {wrong}.*0 to {N - 1}"):
            call(X, EYE, labels=labels, out=out)
    assert (out == 7).all()
    with pytest.raises(ArgumentError, match=f"holds {wrong}"):
        fuse(function)(X, labels)
    found = GroupedGemm(function)(X, EYE[None], groups=[M - 1], labels=labels)
    np.testing.assert_allclose(found[:-1], function(X[:-1], labels[:-1]), rtol=1e-5)


def test_gather_takes_several_int64_indices_a_row():
    index = torch.randint(N, (M, 3), generator=RANDOM)
    found = Gemm(lambda acc, index: acc.gather(1, index))(X, EYE, index=index)
    np.testing.assert_array_equal(found, X.gather(1, index))
    with pytest.raises(ArgumentError, match="int64"):
        Gemm(lambda acc, index: acc * (index[:, :1] + 1))(X, EYE, index=index)
