"""Says why a device's output is wrong, by replaying the call with one fault after another."""

from catlass_py.testing.diagnosis.report import Diagnosis
from catlass_py.testing.diagnosis.verdict import diagnose

__all__ = ["Diagnosis", "diagnose"]
