"""Options of copies, matrix multiplies, casts, loads and stores."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

__all__ = [
    "AtomicMode",
    "BlockLoadParams",
    "BlockStoreParams",
    "CastParams",
    "ComputeOrder",
    "CopyL0C2DstParams",
    "CopyParams",
    "CopyUbToGmParams",
    "HF32Mode",
    "L0C2UBMode",
    "LoadDist",
    "LoadParams",
    "MaskLoadDist",
    "MaskLoadParams",
    "MaskStoreDist",
    "MaskStoreParams",
    "MemType",
    "NormalLoadParams",
    "NormalStoreParams",
    "PostMode",
    "QuantMode",
    "RegSlot",
    "RoundMode",
    "SatMode",
    "ScalarRoundMode",
    "StoreDist",
    "StoreParams",
    "UnalignLoadParams",
    "UnalignStoreParams",
]


class QuantMode(enum.IntEnum):
    """Quantisation on the way out of L0C. Only `NO_QUANT` has a route."""

    NO_QUANT = 0
    PER_TENSOR = 1
    PER_CHANNEL = 2


class AtomicMode(enum.Enum):
    """Whether a copy replaces what is in GM or adds to it."""

    NONE = "none"
    ADD = "add"


class L0C2UBMode(enum.IntEnum):
    """Which vector core receives a tile from L0C, or how the two share it."""

    NO_SPLIT_VEC_0 = 0
    NO_SPLIT_VEC_1 = 1
    SPLIT_M = 2
    SPLIT_N = 3


class ComputeOrder(enum.IntEnum):
    """The axis that the cube walks first. The result is the same."""

    M_FIRST = 0
    N_FIRST = 1


class HF32Mode(enum.IntEnum):
    """How float32 operands are rounded to 10 mantissa bits before a multiply."""

    HF32_DISABLE = 0
    HF32_NEAREST_ZERO = 1
    HF32_NEAREST_EVEN = 2


class RegSlot(enum.IntEnum):
    """The narrow lane, within each wide one, that a cast reads or writes."""

    ZERO = 0
    ONE = 1
    TWO = 2
    THREE = 3


class SatMode(enum.Enum):
    """Whether a vector cast clamps. `UNKNOWN` acts as `NOSAT`."""

    UNKNOWN = "unknown"
    SAT = "sat"
    NOSAT = "nosat"


class RoundMode(enum.Enum):
    """How a vector cast rounds. `CAST_ROUND` breaks ties away from zero, `CAST_RINT` to even."""

    CAST_ROUND = "round"
    CAST_FLOOR = "floor"
    CAST_CEIL = "ceil"
    CAST_TRUNC = "trunc"
    CAST_NONE = "none"
    CAST_RINT = "rint"
    CAST_ODD = "odd"
    CAST_HYBRID = "hybrid"


class ScalarRoundMode(enum.Enum):
    """How `Numeric.to` rounds."""

    NEAREST_EVEN = "rint"
    NEAREST_AWAY = "round"
    FLOOR = "floor"
    CEIL = "ceil"
    TRUNC = "trunc"
    ODD = "odd"


class MemType(enum.IntEnum):
    """A kind of UB access, for `local_mem_bar`."""

    VEC_STORE = 0
    VEC_LOAD = 1
    SCALAR_STORE = 2
    SCALAR_LOAD = 3
    VEC_ALL = 4
    SCALAR_ALL = 5


class LoadDist:
    """How a load spreads memory over the lanes."""

    DIST_NORM = "norm"
    DIST_BRC_B16 = "brc_b16"
    DIST_BRC_B32 = "brc_b32"
    DIST_DINTLV_B32 = "dintlv_b32"
    DIST_US_B8 = "us_b8"
    DIST_US_B16 = "us_b16"
    DIST_UNPACK_B16 = "unpack_b16"
    DIST_E2B_B16 = "e2b_b16"
    DIST_E2B_B32 = "e2b_b32"
    DIST_BLK = "blk"


class StoreDist:
    """Which part of a register a store writes."""

    DIST_NORM = "norm"
    DIST_PACK_B16 = "pack_b16"
    DIST_PACK_B32 = "pack_b32"
    DIST_FIRST_ELEMENT_B8 = "first_element_b8"
    DIST_FIRST_ELEMENT_B16 = "first_element_b16"
    DIST_FIRST_ELEMENT_B32 = "first_element_b32"


class MaskLoadDist:
    """Whether a mask load takes each bit once, twice, or every second one."""

    DIST_NORM = "norm"
    DIST_US = "us"
    DIST_DS = "ds"


class MaskStoreDist:
    """A mask is stored bit for bit."""

    DIST_NORM = "norm"


class PostMode:
    """Address update after an access. Stores ignore it and loads refuse it."""

    POST_MODE_NORMAL = "norm"
    POST_MODE_UPDATE = "update"


class CopyParams:
    """Base of the options of `copy`."""


class LoadParams:
    """Base of the options of `Tensor.load`."""


class StoreParams:
    """Base of the options of `Tensor.store`."""


@dataclass
class CopyL0C2DstParams(CopyParams):
    """Options of a copy out of L0C."""

    unit_flag: Any = 0
    relu_enable: bool = False
    quant_mode: QuantMode = QuantMode.NO_QUANT
    quant_scale: Any = None
    quant_tensor: Any = None
    l0c2ub_mode: L0C2UBMode = L0C2UBMode.NO_SPLIT_VEC_0
    atomic_mode: AtomicMode = AtomicMode.NONE


@dataclass
class CopyUbToGmParams(CopyParams):
    """Options of a copy from UB to GM."""

    atomic_mode: AtomicMode = AtomicMode.NONE


@dataclass(frozen=True)
class CastParams:
    """Options of `VectorSSA.to`."""

    reg_slot: RegSlot = RegSlot.ZERO
    sat_mode: SatMode = SatMode.NOSAT
    round_mode: RoundMode = RoundMode.CAST_ROUND


@dataclass
class NormalLoadParams(LoadParams):
    """A load from a 32-byte boundary."""

    load_dist: str = LoadDist.DIST_NORM
    post_mode: str = PostMode.POST_MODE_NORMAL
    post_update_stride: int = 0


@dataclass
class NormalStoreParams(StoreParams):
    """A store to a 32-byte boundary."""

    store_dist: str = StoreDist.DIST_NORM
    post_mode: str = PostMode.POST_MODE_NORMAL
    post_update_stride: int = 0


@dataclass
class UnalignLoadParams(LoadParams):
    """A load from any element."""

    is_pre: bool = False
    post_mode: str = PostMode.POST_MODE_NORMAL
    post_update_stride: int = 0


@dataclass
class UnalignStoreParams(StoreParams):
    """A store to any element."""

    post_mode: str = PostMode.POST_MODE_NORMAL
    post_update_stride: int = 0


@dataclass
class BlockLoadParams(LoadParams):
    """A load of eight 32-byte blocks, `block_stride` blocks apart."""

    block_stride: Any = 0
    post_mode: str = PostMode.POST_MODE_NORMAL
    post_update_stride: int = 0


@dataclass
class BlockStoreParams(StoreParams):
    """A store of eight 32-byte blocks, `block_stride` blocks apart."""

    block_stride: Any = 0
    post_mode: str = PostMode.POST_MODE_NORMAL
    post_update_stride: int = 0


@dataclass
class MaskLoadParams(LoadParams):
    """A load of a mask."""

    load_dist: str = MaskLoadDist.DIST_NORM


@dataclass
class MaskStoreParams(StoreParams):
    """A store of a mask."""

    store_dist: str = MaskStoreDist.DIST_NORM
