import gc
import os

from hypothesis import HealthCheck, settings

# Tests run side by side, so the idle threads of BLAS and torch must not spin on their cores.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Collect garbage seldom, and without walking through all tests and all that they import."""
    gc.freeze()
    gc.set_threshold(20_000)
