"""The benchmarks on a host whose peers are missing or broken. Nothing here depends on a time."""

import importlib
import math
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("llvmlite")


@pytest.fixture
def benchmark_named(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setenv("THP_MEM_ALLOC_ENABLE", "0")  # Else the import would set it for good.
    return importlib.import_module


def test_a_missing_peer_is_named(benchmark_named, monkeypatch, capsys):
    peers = benchmark_named("peers")
    for name in ("torch", "jax"):
        monkeypatch.setitem(sys.modules, name, None)
    assert peers.installed_peers(onednn=True) == {}
    output = capsys.readouterr().out
    assert "Skipped torch. ModuleNotFoundError" in output
    assert "Skipped JAX. ModuleNotFoundError" in output


class Peer:
    take = give = product = staticmethod(lambda x: x)

    def matmuls(self, dtype):
        return {"f32": np.matmul, "native": lambda a, b: -a @ b, "oneDNN": lambda a, b: a.no_such}


def test_a_route_that_fails_or_is_wrong_is_named(benchmark_named, monkeypatch, capsys):
    peers = benchmark_named("peers")
    monkeypatch.setattr(peers, "seconds_of", lambda call: 1.0)
    case = peers.CASES[0].with_shape(9, 9, 9)
    makers = {"torch eager": lambda case, matmul: case.unfused(peers.NumpyOps, matmul)}
    close, others = peers.contestants(case, case.arrays(), {Peer(): makers})
    assert [way for name, way in close | others if name == "torch eager"] == ["f32"]
    output = capsys.readouterr().out
    assert "Skipped Peer's oneDNN route for float32. AttributeError" in output
    assert "Skipped the native route of torch eager at f32-64" in output


def test_the_advised_limit_is_where_the_lead_ends(benchmark_named):
    best_limit = benchmark_named("handover").best_limit
    assert best_limit({1: 2.0, 8: 0.95, 64: 1.3, 512: 0.8}) == 64
    assert best_limit({1: 0.9, 8: 0.8}) == 0
    assert best_limit({1: 1.1, 8: 1.1}) == math.inf
