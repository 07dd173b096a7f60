"""Small kernels round the piece of code that a test is about."""

import numpy as np

from catlass_py import tla

arch, params = tla.arch, tla.params


def launch(kernel, *args, **options):
    """Compile and launch with the same arguments, and give the compiled kernel."""
    bound = [tla.from_dlpack(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    compiled = tla.compile(kernel, *bound)
    compiled(*bound, **options)
    return compiled


def codes(compiled):
    return {finding.code for finding in compiled.findings}


def tile(tensor, shape, *coord):
    return tla.tile_view(tensor, tla.make_shape(*shape), tla.make_coord(*coord))


def chip_like(like, space=arch.UB, tag=None, dtype=None, nbytes=16384):
    raw = tla.allocate(nbytes, tla.Int8, space, 1024)
    tag = tag or (arch.RowMajor if space is arch.UB else None)
    return tla.make_tensor_like(tla.recast_ptr(raw, dtype=dtype or like.ptr.dtype), like, tag)


def flat(pointer, count):
    return tla.make_tensor(pointer, tla.make_layout(tla.make_shape(count), tla.make_stride(1)))


def ub(count, dtype=tla.Float32):
    return flat(tla.allocate(count, dtype, arch.UB, 32), count)


def sync():
    tla.pipe_barrier(tla.pipes.ALL)


@tla.kernel
def _plain(body: tla.Constexpr, tensors):
    body(*tensors)


def run(body, *args, **options):
    """Run a plain function as a kernel."""
    bound = [tla.from_dlpack(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    return launch(_plain, body, bound, **options)


def simd(body, *arrays, out=None):
    """Run `body(out, *tiles)` in a vec.func on UB copies, and give `out`."""
    out = np.zeros_like(arrays[0]) if out is None else out

    def kernel(*tensors):
        tiles = [chip_like(tensor) for tensor in tensors]
        with tla.vector():
            for target, source in zip(tiles, tensors, strict=True):
                tla.copy(target, source)
            sync()
            with tla.vec.func():
                body(*tiles)
            sync()
            tla.copy(tensors[0], tiles[0])

    run(kernel, out, *arrays)
    return out


def lanes(function, *arrays, out=None):
    """The register that `function` makes from registers."""
    return simd(lambda z, *tiles: z.store(function(*[t.load() for t in tiles])), *arrays, out=out)


def random(shape, dtype=np.float32, seed=0):
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        return generator.integers(-100, 100, shape).astype(dtype)
    return generator.standard_normal(shape).astype(dtype)
