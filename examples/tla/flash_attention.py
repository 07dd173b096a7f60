"""softmax(Q Kᵀ / √d) V with an online softmax, one block for each 16 queries.

For each 64 keys, the cube core makes the scores, the vector cores turn them into weights and send
those to L1, and the cube core multiplies them with V. Each vector core has half of the queries.
"""

import numpy as np
from tiles import arch, ceil_div, launch, random, report, tile, ub_tensor

from catlass_py import tla

QUERIES, KEYS, HEAD = 16, 64, 64
HALF = QUERIES // 2
TOLERANCE = 2e-3
F16, F32 = tla.Float16, tla.Float32
SPLIT = tla.params.CopyL0C2DstParams(unit_flag=3, l0c2ub_mode=tla.params.L0C2UBMode.SPLIT_M)
PACKED = tla.params.NormalStoreParams(store_dist=tla.params.StoreDist.DIST_PACK_B32)


def row(buffer, r):
    return tile(buffer, (1, 64), r, 0)


def on_chip(space, like, dtype=F16):
    return tla.make_tensor_like(tla.allocate((64, 64), dtype, space, 1024), like)


def both_halves(buffer):
    return tla.make_tensor(buffer.ptr, tla.make_layout_with_tag((QUERIES, 64), F32))


class Cube:
    """Multiplies two L1 tiles, and splits the product between the vector cores."""

    def __init__(self):
        self.l0a, self.l0b = (tla.allocate((64, 64), F16, at, 512) for at in (arch.L0A, arch.L0B))
        self.l0c = tla.allocate((QUERIES, 64), F32, arch.L0C, 1024)
        self.in_l1 = tla.flag("in_l1", arch.MTE2, arch.MTE1)
        self.in_l0 = tla.flag("in_l0", arch.MTE1, arch.CUBE)

    def multiply(self, halves, l1a, l1b):
        l0a, l0b = tla.make_tensor_like(self.l0a, l1a), tla.make_tensor_like(self.l0b, l1b)
        acc = tla.make_tensor_like(self.l0c, both_halves(halves))
        tla.set_flag(self.in_l1)
        tla.wait_flag(self.in_l1)
        tla.copy(l0a, l1a)
        tla.copy(l0b, l1b)
        tla.set_flag(self.in_l0)
        tla.wait_flag(self.in_l0)
        tla.mmad(acc, l0a, l0b, init_c=True, unit_flag=3)
        tla.copy(both_halves(halves), acc, SPLIT)


@tla.jit
def update_weights(weights, scores, top, total, decay):
    everything = tla.create_mask(pattern=tla.mask.ALL)
    for r in tla.range(HALF):
        x, old_top = row(scores, r).load() * HEAD**-0.5, row(top, r).load()
        new_top = tla.max(old_top, tla.full(x.reduce(tla.ReductionOp.MAX, mask=everything), F32))
        w, shrink = tla.exp(x - new_top), tla.exp(old_top - new_top)
        added = tla.full(w.reduce(tla.ReductionOp.ADD, mask=everything), F32)
        row(total, r).store(row(total, r).load() * shrink + added)
        row(top, r).store(new_top)
        row(decay, r).store(shrink)
        row(weights, r).store(w.to(F16, tla.params.CastParams()), PACKED, mask=everything)


@tla.kernel
def flash_attention(q: tla.Tensor, k: tla.Tensor, v: tla.Tensor, out: tla.Tensor):
    """`k` is column-major, so that it stands for Kᵀ."""
    cube, gm_q = Cube(), tile(q, (QUERIES, HEAD), arch.block_idx(), 0)
    l1_q, l1_weights = on_chip(arch.L1, gm_q), on_chip(arch.L1, gm_q)
    l1_k = on_chip(arch.L1, tile(k, (HEAD, KEYS), 0, 0))
    l1_v = on_chip(arch.L1, tile(v, (KEYS, HEAD), 0, 0))
    scores, update, result, top, total, decay = (ub_tensor((HALF, 64)) for _ in range(6))
    weights = ub_tensor((HALF, KEYS), F16)
    scores_full, weights_full, update_full = (
        tla.cross_flag(name, mode=4) for name in ("scores_full", "weights_full", "update_full")
    )
    l1_free = tla.flag("l1_free", arch.MTE1, arch.MTE2)
    l0_free = tla.flag("l0_free", arch.CUBE, arch.MTE1)
    computed = tla.flag("computed", arch.VECTOR, arch.MTE3)

    with tla.cube():
        tla.copy(l1_q, gm_q)
        tla.set_flag(l1_free)
        tla.set_flag(l0_free)
    with tla.vector(), tla.vec.func(mode="simd"):
        for r in tla.range(HALF):
            for buffer, value in ((top, -np.inf), (total, 0.0), (result, 0.0)):
                row(buffer, r).store(tla.full(value, F32))

    # The round trip through the vector cores also frees the UB buffers and the weights in L1.
    for j in tla.range(ceil_div(v.origin_shape[0], KEYS)):
        with tla.cube():
            tla.wait_flag(l1_free)
            tla.copy(l1_k, tile(k, (HEAD, KEYS), 0, j))
            tla.copy(l1_v, tile(v, (KEYS, HEAD), j, 0))
            tla.wait_flag(l0_free)
            cube.multiply(scores, l1_q, l1_k)
            for aiv in tla.range_constexpr(2):
                tla.cross_core_set_flag(scores_full, arch.FIX, aiv_id=aiv)
                tla.cross_core_wait_flag(weights_full, arch.MTE1, aiv_id=aiv)
            cube.multiply(update, l1_weights, l1_v)
            tla.set_flag(l1_free)
            tla.set_flag(l0_free)
            for aiv in tla.range_constexpr(2):
                tla.cross_core_set_flag(update_full, arch.FIX, aiv_id=aiv)

        # In mode 4, a vector core heeds only the call that names it.
        with tla.vector():
            for aiv in tla.range_constexpr(2):
                tla.cross_core_wait_flag(scores_full, arch.VECTOR, aiv_id=aiv)
            with tla.vec.func(mode="simd"):
                update_weights(weights, scores, top, total, decay)
            tla.set_flag(computed)
            tla.wait_flag(computed)
            tla.copy(tile(l1_weights, (HALF, KEYS), arch.sub_block_idx(), 0), weights)
            for aiv in tla.range_constexpr(2):
                tla.cross_core_set_flag(weights_full, arch.MTE3, aiv_id=aiv)
                tla.cross_core_wait_flag(update_full, arch.VECTOR, aiv_id=aiv)
            with tla.vec.func(mode="simd"):
                for r in tla.range(HALF):
                    kept = row(result, r).load() * row(decay, r).load()
                    row(result, r).store(kept + row(update, r).load())

    with tla.cube():
        tla.wait_flag(l1_free)  # drain
        tla.wait_flag(l0_free)  # drain
    with tla.vector():
        with tla.vec.func(mode="simd"):
            for r in tla.range(HALF):
                row(result, r).store(row(result, r).load() / row(total, r).load())
        tla.set_flag(computed)
        tla.wait_flag(computed)
        band = arch.block_idx() * 2 + arch.sub_block_idx()
        tla.copy(tile(out, (HALF, HEAD), band, 0), result)


def run(queries=QUERIES, keys=2 * KEYS):
    q, k, v = random(9, (queries, HEAD), (keys, HEAD), (keys, HEAD), dtype=np.float16)
    out = np.zeros((queries, HEAD), np.float32)
    transposed = tla.from_dlpack(k, layout_tag=arch.ColumnMajor)
    launch(flash_attention, q, transposed, v, out, block_num=queries // QUERIES)
    weights = np.exp(q.astype(np.float64) @ k.T / np.sqrt(HEAD))
    return out, weights / weights.sum(axis=1, keepdims=True) @ v


if __name__ == "__main__":
    report("flash attention", *run(queries=2 * QUERIES, keys=4 * KEYS), TOLERANCE)
