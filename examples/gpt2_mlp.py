"""The first MLP block of distilgpt2, on its real weights, as two fused GEMMs.

Run `pip install huggingface_hub safetensors` first. The weights (350 MB) come from the Hugging
Face hub, or from a `model.safetensors` file that you name on the command line.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from catlass_py import Gemm, fn, fuse
from catlass_py.testing import assert_close

TOKENS = 256


@fuse
def up(acc, bias):
    return fn.gelu(acc + bias, approximate="tanh").astype("float16")


@fuse
def down(acc, bias, residual):
    return (acc + bias + residual).astype("float16")


def layer_norm(x, scale, shift):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5) * scale + shift


def error(actual, golden):
    return np.max(abs(actual - golden) / np.maximum(1, abs(golden)))


def main():
    path = sys.argv[1:] or [hf_hub_download("distilbert/distilgpt2", "model.safetensors")]
    with safe_open(path[0], framework="numpy") as model:

        def weight(name):
            return model.get_tensor(f"transformer.{name}").astype(np.float16)

        # The embeddings of random tokens stand in for the stream that attention would leave.
        tokens = np.random.default_rng(0).integers(50257, size=TOKENS)
        stream = weight("wte.weight")[tokens] + weight("wpe.weight")[:TOKENS]
        norm = weight("h.0.ln_2.weight"), weight("h.0.ln_2.bias")
        w_up, b_up = weight("h.0.mlp.c_fc.weight"), weight("h.0.mlp.c_fc.bias")
        w_down, b_down = weight("h.0.mlp.c_proj.weight"), weight("h.0.mlp.c_proj.bias")
    x = layer_norm(stream.astype(np.float64), *norm).astype(np.float16)

    hidden = Gemm(up)(x, w_up, bias=b_up)
    result = Gemm(down)(hidden, w_down, bias=b_down, residual=stream)

    def exact_down(activations):
        return activations.astype(np.float64) @ w_down.astype(np.float64) + b_down + stream

    z = x.astype(np.float64) @ w_up.astype(np.float64) + b_up
    exact_hidden = z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2
    print("Largest |result - float64| / max(1, |float64|):")
    print(f"up projection and GELU:       {error(hidden, exact_hidden):.1e}")
    print(f"down projection and residual: {error(result, exact_down(hidden)):.1e}")
    # Each kernel is judged on its own inputs. The whole block also carries the rounding of the
    # hidden activations to float16, which the down projection's large weights amplify.
    print(f"the whole block:              {error(result, exact_down(exact_hidden)):.1e}")
    assert_close(hidden, exact_hidden, k=len(w_up))
    assert_close(result, exact_down(hidden), k=len(w_down))


if __name__ == "__main__":
    main()
