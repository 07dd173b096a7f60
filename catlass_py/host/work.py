"""What a piece of a matmul costs this computer, and how to divide that among threads."""

from __future__ import annotations

from catlass_py._support.integers import ceil_div, round_up

GRANULE = 64  # Cuts fall on whole vectors, cache lines and MX blocks.
_EPILOGUE_MACS = 32  # What finishing an element costs, in multiply-adds.
_CONVERSION_MACS = 16  # Likewise for fetching an element of an operand.
_SMALLEST_SHARE = 8 * 1024 * 1024  # Multiply-adds that repay waking a thread.


def work_of(m: int, n: int, k: int) -> int:
    """The work of an (M, N, K) matmul and its epilogue, in multiply-adds."""
    return m * n * (k + _EPILOGUE_MACS) + (m + n) * k * _CONVERSION_MACS


def shares(work: int, most: int) -> int:
    """How many threads, of `most`, are worth waking for `work` multiply-adds."""
    return max(1, min(most, work // _SMALLEST_SHARE))


def split(extent: int, most: int) -> tuple[slice, ...]:
    """Near-equal runs that cover `extent`, each at most `most` rounded up to the granule."""
    if not extent:
        return ()
    size = run_length(extent, most)
    return tuple(slice(start, min(start + size, extent)) for start in range(0, extent, size))


def run_length(extent: int, most: int) -> int:
    return round_up(ceil_div(extent, ceil_div(extent, most)), GRANULE)
