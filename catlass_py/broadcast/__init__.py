"""Element-wise operators on inputs that broadcast: their tiling, their steps, and their values."""

from catlass_py.broadcast.elementwise import Elementwise
from catlass_py.broadcast.plan import ElementwisePlan
from catlass_py.broadcast.profiles import ASCENDC, DSL, Profile
from catlass_py.broadcast.steps import Step
from catlass_py.broadcast.tiling import Tiling, plan_tiling

__all__ = [
    "ASCENDC",
    "DSL",
    "Elementwise",
    "ElementwisePlan",
    "Profile",
    "Step",
    "Tiling",
    "plan_tiling",
]
