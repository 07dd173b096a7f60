"""The host's ways to make a tensor."""

from catlass_py.tla.errors import TlaCoreAPIError, TlaExecutionError
from catlass_py.tla.host.tensors import from_dlpack, make_fake_tensor

__all__ = ["TlaCoreAPIError", "TlaExecutionError", "from_dlpack", "make_fake_tensor"]
