"""The language of fused functions, and the record of one run of such a function.

From the bottom: `expressions`, the `operations` on them, a `trace`, the `values` that hold them,
the `functions` on values, their twins `from_numpy` and `from_torch`, the `proxy` with its
operators, and `capture`.
"""
