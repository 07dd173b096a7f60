import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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


@pytest.fixture(scope="module")
def launches():
    """Both at once, since most of their time goes into starting processes and waiting."""
    with ThreadPoolExecutor() as pool:
        yield {n: pool.submit(launch, n, "-m", "tests.collective.mpi_cases") for n in (2, 4)}


@pytest.mark.parametrize("ranks", [2, 4])
def test_real_ranks(ranks, launches):
    lines = launches[ranks].result().splitlines()
    assert lines[7] == "part_of_the_world"
    if ranks == 2:
        # The example rounds twice to bfloat16, whose half step is at most 2 ** -8.
        assert float(re.search(r"float64: (\S+)", lines[-1])[1]) < 2**-7
