import os
import subprocess
import sys
from pathlib import Path

import pytest

from catlass_py._support.extras import is_installed

ROOT = Path(__file__).parents[2]
MPIEXEC = Path(sys.executable).with_name("mpiexec")

pytestmark = pytest.mark.skipif(
    not (MPIEXEC.exists() and is_installed("mpi4py")), reason="needs mpi4py and the mpich wheel"
)


def launch(ranks, *arguments):
    # `-m mpi4py` ends all ranks when one fails, and the launcher ends them at its own timeout.
    done = subprocess.run(
        [MPIEXEC, "-n", str(ranks), sys.executable, "-W", "error", "-m", "mpi4py", *arguments],
        cwd=ROOT,
        env={**os.environ, "MPIEXEC_TIMEOUT": "120", "PYTHONPATH": str(ROOT)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("ranks", [2, 4])
def test_real_ranks(ranks):
    passed = launch(ranks, "-m", "tests.collective.mpi_cases").split()
    assert (len(passed), passed[-1]) == (8, "part_of_the_world")


def test_the_example():
    assert "2 ranks" in launch(2, "examples/collective_mpi.py")
