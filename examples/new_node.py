"""Write a node that loads a table whose rows repeat, prove it, and add it to a matmul."""

import attrs
import numpy as np

from catlass_py import Gemm, TensorSpec
from catlass_py.device import GlobalTensor, LocalTensor, vec
from catlass_py.epilogue import (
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
class PeriodicLoad(VisitorImpl):
    """Row r is row r % P of a (P, N) table, as for position embeddings over a batch."""

    element_output: str
    name: str | None = None

    @attrs.frozen
    class Arguments:
        table: GlobalTensor

    def can_implement(self, problem_shape: ProblemShape, args: Arguments) -> bool:
        return args.table.shape[1:] == (problem_shape.n,)

    def get_callbacks(self, resource: Resource, compute_length: int, params: Arguments):
        buffer = resource.allocate(self.element_output, compute_length)

        def visit(stage: VisitStage, tile: TileView, aligned_shape, global_offset) -> LocalTensor:
            if stage is VisitStage.LOAD:
                (top, left), pitch = global_offset, aligned_shape[1]
                for row in range(tile.rows):
                    corner = (top + row) % params.table.shape[0], left
                    source = params.table.tile(corner, (1, tile.cols))
                    vec.copy_gm_to_ub(buffer[row * pitch], source, pitch)
            return buffer

        return visit


def repeated(table, shape):
    return np.resize(table, shape)


if __name__ == "__main__":
    node = PeriodicLoad("float32", name="positions")
    print(check_node(node, repeated, arguments=lambda m, n: TensorSpec((5, n), "float32")))

    add = TreeVisitor(VisitorCompute(ops.Add(), "float32"), VisitorAccLoad("float32"), node)
    gemm = Gemm(TreeVisitor(VisitorAuxStore("float32"), add))
    rng = np.random.default_rng(0)
    a, b, table = (rng.normal(size=s).astype(np.float32) for s in ((96, 64), (64, 200), (32, 200)))
    golden = a.astype(np.float64) @ b + repeated(table, (96, 200))
    assert_close(gemm(a, b, positions=table), golden, k=64)
    print("The fused matmul matches float64.")
