"""The host's ways to make a tensor."""

import contextlib

from catlass_py.tla.errors import TlaCoreAPIError, TlaExecutionError
from catlass_py.tla.host.tensors import from_dlpack, make_fake_tensor

__all__ = ["TlaCoreAPIError", "TlaExecutionError", "from_dlpack", "make_fake_tensor"]


def _eager_capture() -> contextlib.nullcontext[None]:
    """The `with` block in which scripts build tensors by hand. Here they need no such block."""
    return contextlib.nullcontext()
