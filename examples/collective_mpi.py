"""A tensor-parallel MLP, with one process a rank: mpiexec -n 4 python examples/collective_mpi.py

Each rank holds some of the tokens and some columns of the first weight. All-gather gives it the
hidden activations of all tokens for those columns; all-to-all trades them back for its own tokens.
"""

import numpy as np
from mpi4py import MPI

from catlass_py import fn, fuse
from catlass_py.collective import all_gather_matmul, all_to_all_matmul
from catlass_py.device import cast

comm = MPI.COMM_WORLD
rank, ranks = comm.Get_rank(), comm.Get_size()
TOKENS, WIDTH, HIDDEN = 96, 128, 64  # Tokens and hidden columns of one rank.


def draw(seed, rows, columns):
    values = np.random.default_rng(seed).standard_normal((rows, columns))
    return cast(values / np.sqrt(WIDTH), "bfloat16")


def first_weight(of_rank):
    return draw((1, of_rank), WIDTH, HIDDEN)


@fuse
def activation(acc):
    return fn.silu(acc)


x = draw((0, rank), TOKENS, WIDTH)
second_weight = draw(2, ranks * HIDDEN, WIDTH)

hidden = all_gather_matmul(x, first_weight(rank), epilogue=activation, rounds=3, comm=comm)
y = all_to_all_matmul(hidden, second_weight, "deferred_sync", rounds=3, comm=comm)

whole_weight = np.hstack([first_weight(each) for each in range(ranks)]).astype(np.float64)
exact = activation(x.astype(np.float64) @ whole_weight) @ second_weight.astype(np.float64)
error = comm.reduce(np.abs(y.astype(np.float64) - exact).max() / np.abs(exact).max(), MPI.MAX)
if rank == 0:
    print(f"{ranks} ranks, each with a {y.dtype} output of shape {y.shape}")
    print(f"largest error against float64: {error:.1e} of the largest value")
