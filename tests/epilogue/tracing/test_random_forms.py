"""Random functions of all the forms, held to float64 NumPy on every engine.

The data are small whole numbers, so that every order of summing gives the same bits.
"""

import math
import random
from typing import NamedTuple

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.scheduler import SwatScheduler

TABLE_ROWS, LARGEST = 6, 2**13


def top_k(x, k):
    if not isinstance(x, np.ndarray):
        return fn.top_k(x, k)
    places = np.argsort(-x, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(x, places, -1), places


def index_add(base, rows, x):
    if not isinstance(x, np.ndarray):
        return fn.index_add(base, rows, x)
    result = base.astype("float64")
    for item in x.reshape(-1, *x.shape[-2:]):
        np.add.at(result, rows[rows >= 0], item[rows >= 0])
    return result


class Known(NamedTuple):
    """A value of the function being made, as float64 NumPy has it."""

    source: str
    data: np.ndarray
    has_rows: bool = True


class Program:
    """Python source, which grows a line at a time and is run on NumPy as it does."""

    def __init__(self, seed):
        self.pick, self.rng = random.Random(seed), np.random.default_rng(seed)
        pick = self.pick
        self.m = pick.choice([1, 5, 19, 40])
        self.n = pick.choice([1, 12, 64, 96, 200, 384, 600])
        self.batch = pick.choice([(), (), (2,)])
        self.groups = None
        if not self.batch and self.m > 1 and pick.random() < 0.4:
            self.groups = [self.m // 3, 0, self.m // 2]
        self.rows = sum(self.groups) if self.groups else self.m
        self.a = self.whole(*self.batch, self.m, 8).astype("float16")
        self.b = self.whole(*[3] * bool(self.groups), 8, self.n).astype("float16")
        acc = self.a.astype("float64") @ self.b
        if self.groups:
            acc = np.concatenate([acc[0, : self.groups[0]], acc[2, self.groups[0] : self.rows]])
        self.lead, self.lines, self.inputs = acc.ndim - 1, [], {}
        self.scope = {"np": np, "top_k": top_k, "index_add": index_add, "acc": acc}
        self.values = [Known("acc", acc)]
        while len(self.values) < 3 + seed % 7:
            self.grow()
        self.outputs = [self.values[-1], *pick.sample(self.values, pick.randrange(3))]
        last = self.values[-1]
        if last.has_rows and last.data.ndim == self.lead + 1 and pick.random() < 0.3:
            base = self.input(self.whole(TABLE_ROWS, last.data.shape[-1]))
            source = f"index_add({base}, {self.index(least=-1)}, {last.source})"
            self.outputs[0] = Known(source, eval(source, self.scope), has_rows=False)

    def whole(self, *shape):
        return self.rng.integers(-2, 3, shape).astype("float32")

    def input(self, array, *, has_rows=False):
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.scope[name] = array, array[: self.rows] if has_rows else array
        return name

    def index(self, least=0):
        return self.input(self.rng.integers(least, TABLE_ROWS, self.m), has_rows=True)

    def grow(self):
        x = self.pick.choice(self.values[-2:])
        columns = x.data.shape[self.lead :]
        steps = [self.scaled, self.combined, self.reduced]
        if columns:
            steps += [self.sliced, self.reshaped, self.joined, self.ranked, self.combined]
        source, has_rows = self.pick.choice(steps)(x, columns)
        data = np.asarray(eval(source, self.scope), "float64")
        if np.abs(data).max() <= LARGEST and data.size < 60_000:
            name = f"v{len(self.values)}"
            self.lines.append(f"{name} = {source}")
            self.scope[name] = data
            self.values.append(Known(name, data, has_rows))

    def scaled(self, x, columns):
        kind = self.pick.choice(["row", "tail", "full", "column", "gather", "number"])
        width, spare = math.prod(columns), (1,) * len(columns)
        if kind == "number" or not columns:
            other = "2"
        elif kind == "tail" or not x.has_rows:
            other = self.input(self.whole(columns[-1] if self.n > 1 else 1))
        elif kind == "row":
            other = f"{self.input(self.whole(1, width))}.reshape({columns})"
        elif kind == "gather":
            table = self.input(self.whole(TABLE_ROWS, columns[-1]))
            other = f"{table}[{self.index()}].reshape(-1, *{(*spare[1:], columns[-1])})"
        else:
            own = columns if kind == "full" else spare
            name = self.input(self.whole(self.m, math.prod(own)), has_rows=True)
            other = f"{name}.reshape(-1, *{own})"
        return f"{x.source} {self.pick.choice('+*')} {other}", x.has_rows

    def combined(self, x, _):
        def fits(y):
            pairs = zip(x.data.shape, y.data.shape, strict=False)
            return y.data.ndim == x.data.ndim and all(
                1 in each or each[0] == each[1] for each in pairs
            )

        y = self.pick.choice([each for each in self.values if fits(each)])
        form = self.pick.choice(
            ["{0} - {1} * 2", "np.maximum({0}, -{1})", "np.where({0} > 0, {1}, 1.0)"]
        )
        return form.format(x.source, y.source), x.has_rows or y.has_rows

    def reduced(self, x, columns):
        axes = [axis for axis in range(self.lead, x.data.ndim) if self.pick.random() < 0.7]
        across = x.has_rows and (not axes or self.pick.random() < 0.25)
        if across:
            axes += range(self.pick.randrange(self.lead), self.lead)
        keeps = across or self.pick.random() < 0.7
        op = self.pick.choice(["sum", "max", "min"])
        source = f"{x.source}.{op}({tuple(axes)}, keepdims={keeps})"
        if keeps and self.pick.random() < 0.5:
            return f"{x.source} - {source}", x.has_rows
        return source, x.has_rows and not across

    def sliced(self, x, columns):
        axis = self.pick.randrange(len(columns))
        extent, after = columns[axis], ", :" * (len(columns) - axis - 1)
        start, half = self.pick.randrange(extent), extent // 2
        if half and extent % 2 == 0 and self.pick.random() < 0.4:
            keys = self.pick.choice([(f":{half}", f"{half}:"), ("::2", "1::2")])
            return " + ".join(f"{x.source}[..., {key}{after}]" for key in keys), x.has_rows
        stop, step = self.pick.randint(start + 1, extent), self.pick.choice([1, 1, 2, 3])
        key = self.pick.choice([f"{start}:{stop}:{step}", f"{start}:", f":{stop}", f"{start}"])
        return f"{x.source}[..., {key}{after}]", x.has_rows

    def reshaped(self, x, columns):
        if len(columns) > 1 and self.pick.random() < 0.3:
            return f"{x.source}.swapaxes(-1, -2)", x.has_rows
        width = math.prod(columns)
        run = self.pick.choice([each for each in range(1, width + 1) if width % each == 0])
        new = self.pick.choice([(-1,), (-1, run), (-1, run)])
        return f"{x.source}.reshape(*{x.source}.shape[:{self.lead}], *{new})", x.has_rows

    def joined(self, x, columns):
        y = self.pick.choice(
            [
                each
                for each in self.values
                if each.data.shape == x.data.shape and each.has_rows == x.has_rows
            ]
        )
        if len(columns) < 3 and self.pick.random() < 0.3:
            return f"np.stack([{x.source}, -{y.source}], -1)", x.has_rows
        cut = self.pick.randrange(columns[-1])
        return f"np.concatenate([-{x.source}[..., {cut}:], {y.source}], -1)", x.has_rows

    def ranked(self, x, columns):
        k = self.pick.randint(1, min(columns[-1], 4))
        forms = "top_k({0}, {1})[0]", "top_k({0}, {1})[1]", "{0}.argmax(-1)", "{0}.argmin(-1)"
        return self.pick.choice(forms).format(x.source, k) + " * 1.0", x.has_rows

    def __str__(self):
        results = "".join(f"{each.source}, " for each in self.outputs)
        body = "".join(f"    {line}\n" for line in (*self.lines, f"return {results}"))
        return f"def epilogue({', '.join(['acc', *self.inputs])}):\n{body}"

    def call(self, **options):
        """The Gemm, and the keywords to call it with."""
        scope = dict(self.scope)
        exec(str(self), scope)
        if self.groups:
            return GroupedGemm(scope["epilogue"], **options), {"groups": self.groups, **self.inputs}
        return Gemm(scope["epilogue"], **options), self.inputs

    def run(self, **options):
        gemm, arguments = self.call(**options)
        return gemm(self.a, self.b, **arguments)

    def check(self, **options):
        for got, (_, want, has_rows) in zip(self.run(**options), self.outputs, strict=True):
            if has_rows and self.groups:
                want = np.concatenate([want, np.zeros((self.m - self.rows, *want.shape[1:]))])
            np.testing.assert_array_equal(
                got.astype("float64"), want, f"{options}\n{self}", strict=True
            )


def options_of(program):
    pick = program.pick
    options = {"arch": pick.choice(["910B3", "Ascend950"]), "fold": pick.random() < 0.7}
    if not program.groups and pick.random() < 0.5:
        options["scheduler"] = SwatScheduler.configure(base_m=16, base_n=pick.choice([32, 64, 96]))
    if pick.random() < 0.2:
        options["compute_length"] = 256
    return options


@pytest.mark.parametrize("seed", range(60))
def test_every_engine_gives_what_numpy_does(seed):
    program = Program(seed)
    options = options_of(program)
    program.check(mode="checked", **options)
    program.check(backend="numpy", **options)
    if seed % 3 == 0:
        program.check(backend="llvm", **options)
