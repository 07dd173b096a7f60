"""An Adam step as one vector kernel: derive its design, then prove it by running it."""

import attrs
import numpy as np

from catlass_py import Ascend950, TensorSpec, fn, fuse
from catlass_py.broadcast import Elementwise


@fuse
def adam(g, v, m, w, lr, beta1, rest1, beta2, rest2, eps):
    """`adam_apply_one_assign`, in which rest1 is 1 - beta1 and rest2 is 1 - beta2."""
    v = v * beta2 + (g * g) * rest2
    m = m * beta1 + g * rest1
    return v, m, w - m / (fn.sqrt(v) + eps) * lr


def main():
    # The design guide's case: ten tensors, 256 KiB of UB and 24 vector cores.
    chip = attrs.evolve(Ascend950, ub_size=256 * 1024)
    checked = Elementwise(adam, arch=chip, cores=24, mode="checked")
    print(checked.plan(*[TensorSpec((256, 128, 64), "float32")] * 10))

    by_hand = checked(2, 4, 6, 10, 0.5, 0.5, 0.5, 0.75, 0.25, 2)
    print("\nBy hand:", *by_hand)

    # In training the rates are numbers, and the state is updated in place.
    g, v, m, w = np.random.default_rng(0).random((4, 300, 500), np.float32)
    rates = {"lr": 1e-3, "beta1": 0.9, "rest1": 0.1, "beta2": 0.999, "rest2": 0.001, "eps": 1e-8}
    expected = checked(g, v, m, w, **rates)
    Elementwise(adam)(g, v, m, w, **rates, out=(v, m, w))
    print("Fast and checked agree bit for bit:", np.array_equal((v, m, w), expected))


if __name__ == "__main__":
    main()
