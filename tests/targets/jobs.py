"""What runs on a target: `python -m tests.targets.jobs CPU FEATURES < jobs > answer`, as pickles.

An emulator is slow to import and to compile, so this holds no inputs, and no more than it must.
"""

import pickle
import resource
import sys
from unittest import mock

import numpy as np

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.blocks.fast.blas.engine import FastEngine
from catlass_py.codegen.backends import compile_loop
from catlass_py.device import MxTensor


def sweep(backend, make_loop, arguments, inputs):
    """The values that a loop of `tests.codegen.loops` stores."""
    loop = make_loop(*arguments)
    outputs = [np.empty(len(inputs[0]), loop.values[store.value].dtype) for store in loop.stores]
    compile_loop(loop, backend).run(1, len(inputs[0]), [x[None] for x in (*inputs, *outputs)], ())
    return outputs


def matmul(backend, epilogue, a, b, inputs, arch="Ascend950"):
    kind = GroupedGemm if "groups" in inputs else Gemm
    result = kind(epilogue, arch=arch, backend=backend)(a, b, **inputs)
    if isinstance(result, MxTensor):
        return [result.codes, result.scales]
    return list(result) if isinstance(result, tuple) else [result]


def folds(acc):
    return fn.sum(acc, axis=0), fn.max(acc, axis=0), fn.sum(acc, axis=1), fn.min(acc, axis=1)


def quantised(acc):
    gate, up = fn.split(acc, 2)
    y = fn.relu(gate) * up
    scale = fn.max(abs(y), axis=-1, keepdims=True) / 127
    return (y * (1 / scale)).astype("int8"), scale


def turned(acc, table, rows):
    x = acc.reshape(len(acc), -1, 30)
    y = np.stack([-x[..., 1::2], x[..., ::2]], axis=-1).reshape(x.shape)
    return (x + y * table[rows][:, None, :]).astype("bfloat16")


def sparse(acc):
    return acc[:, 2::3], acc.astype("float16")[:, 6::7]


def added(acc, base, rows):
    return fn.index_add(base, rows, acc)


def copied(acc, base, rows):
    return fn.index_copy(base, rows, acc.astype("float16"))


def top_few(acc, x):
    return fn.top_k(x, 4)


def top_many(acc, x):
    return fn.top_k(x, 100)


def to_mx(acc):
    return fn.quantize_mx(acc, "e4m3")


def scaled(acc, scale):
    return (acc * scale).astype("float16")


def main(cpu, features):
    """LLVM is told the CPU: under an emulator it would read the real one's description."""
    from llvmlite import binding

    from catlass_py.codegen.llvm.jit import host

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # QEMU would leave its dump in the project.
    binding.get_host_cpu_name = lambda: cpu
    binding.get_host_cpu_features = lambda: mock.Mock(flatten=lambda: features)
    results, left_to_blas = {}, set()
    for name, (job, *arguments) in pickle.load(sys.stdin.buffer).items():
        with mock.patch.object(FastEngine, "run", autospec=True, side_effect=FastEngine.run) as run:
            results[name] = job("llvm", *arguments)
        left_to_blas |= {name} if run.called else set()
    pickle.dump((host(), results, left_to_blas), sys.stdout.buffer)


if __name__ == "__main__":
    main(*sys.argv[1:])
