"""Checks for users' own ops, nodes and schedulers, and for the outputs of their kernels.

`from catlass_py.testing import strategies` adds Hypothesis strategies; only that needs Hypothesis.
"""

from catlass_py.testing.closeness import assert_close
from catlass_py.testing.compute_fns import check_compute_fn
from catlass_py.testing.diagnosis import diagnose
from catlass_py.testing.exports import check_export
from catlass_py.testing.goldens.folder import write_golden
from catlass_py.testing.nodes import check_node
from catlass_py.testing.non_finite import find_non_finite
from catlass_py.testing.ratios import assert_error_ratios
from catlass_py.testing.schedulers import check_scheduler
from catlass_py.testing.truth import float64_truth, same_precision_reference

__all__ = [
    "assert_close",
    "assert_error_ratios",
    "check_compute_fn",
    "check_export",
    "check_node",
    "check_scheduler",
    "diagnose",
    "find_non_finite",
    "float64_truth",
    "same_precision_reference",
    "write_golden",
]
