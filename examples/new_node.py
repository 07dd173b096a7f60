"""Write a node that loads part of a wider tensor, prove it, add it to a matmul, and export it."""

import attrs
import numpy as np

from catlass_py import Gemm, TensorSpec
from catlass_py.device import GlobalTensor, LocalTensor, vec
from catlass_py.epilogue import (
    IndexMap,
    ProblemShape,
    Resource,
    TileView,
    TreeVisitor,
    VisitorAccLoad,
    VisitorAuxStore,
    VisitorCompute,
    VisitorImpl,
    VisitStage,
    ops,
)
from catlass_py.testing import assert_close, check_node


@attrs.frozen
class SliceLoad(VisitorImpl):
    """N columns from `start` on of an (M, width) tensor, such as K of a fused QKV buffer."""

    element_output: str
    start: int
    width: int
    name: str | None = None

    @attrs.frozen
    class Arguments:
        wide: GlobalTensor

    def can_implement(self, problem_shape: ProblemShape, args: Arguments) -> bool:
        return self.start + problem_shape.n <= self.width == args.wide.shape[-1]

    def meaning(self, m):
        """Fast mode and the C++ follow from this. `check_node` holds the stages to it."""
        return m.read("wide", IndexMap(offset=self.start, extent=self.width))

    def get_callbacks(self, resource: Resource, compute_length: int, params: Arguments):
        buffer = resource.allocate(self.element_output, compute_length)

        def visit(stage: VisitStage, tile: TileView, aligned_shape, global_offset) -> LocalTensor:
            if stage is VisitStage.LOAD:
                (top, left), pitch = global_offset, aligned_shape[1]
                source = params.wide.tile((top, self.start + left), tile.shape)
                vec.copy_gm_to_ub(buffer, source, pitch)
            return buffer

        return visit


def sliced(wide, shape):
    return wide[:, 200 : 200 + shape[1]]


if __name__ == "__main__":
    node = SliceLoad("float32", start=200, width=600, name="qkv")
    print(check_node(node, sliced, arguments=lambda m, n: TensorSpec((m, 600), "float32")))

    add = TreeVisitor(VisitorCompute(ops.Add(), "float32"), VisitorAccLoad("float32"), node)
    gemm = Gemm(TreeVisitor(VisitorAuxStore("float32"), add))
    rng = np.random.default_rng(0)
    a, b, qkv = (rng.normal(size=s).astype(np.float32) for s in ((96, 64), (64, 200), (96, 600)))
    golden = a.astype(np.float64) @ b + sliced(qkv, (96, 200))
    assert_close(gemm(a, b, qkv=qkv), golden, k=64)
    print("The fused matmul matches float64.")
    print(f"Its C++ has {len(gemm.plan(a, b, qkv=qkv).to_cpp().splitlines())} lines.")
