"""Runs a program that holds a user's code, under the limits that `child.hpp` sets."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

MEMORY_MIB, OUTPUT_MIB = 1024, 256
_GRACE_SECONDS = 2
_LAST_WORDS = 300


class Outcome(NamedTuple):
    answers: bytes
    """What the program wrote to `Child::answers`, up to its failure."""
    failure: str | None
    """What went wrong, to follow a subject: "divides by zero (at my.hpp:12)"."""


def run(program: Path, question: bytes, *, seconds: float, output_mib: int = OUTPUT_MIB) -> Outcome:
    """Run `program` with `question` as its standard input."""
    seconds = math.ceil(seconds)
    limits = {"MEMORY": MEMORY_MIB << 20, "OUTPUT": output_mib << 20, "SECONDS": seconds}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "said").open("w+b") as said:
        try:
            status = subprocess.run(
                [program],
                input=question,
                stdout=subprocess.DEVNULL,
                stderr=said,
                cwd=folder,
                env=os.environ | {f"CHILD_{key}": str(value) for key, value in limits.items()},
                timeout=seconds + _GRACE_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            status = -signal.SIGALRM
        answers = Path(folder, "answers")
        written = answers.read_bytes() if answers.exists() else b""
        said.seek(max(said.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
        words = said.read().decode(errors="replace").strip()
    return Outcome(written, _failure(status, words, seconds, output_mib) if status else None)


def _failure(status: int, words: str, seconds: int, output_mib: int) -> str:
    if status == -signal.SIGALRM:
        return f"does not end within {seconds} s"
    if status == -signal.SIGXFSZ:
        return f"gives more than {output_mib} MiB of output"
    if "bad_alloc" in words:
        return f"needs more than {MEMORY_MIB} MiB of memory"
    if status == -signal.SIGFPE:
        problem = "divides by zero"
    elif status < 0:
        problem = f"crashes: {signal.strsignal(-status)}"
    else:
        problem = f"exits with status {status}"
    return f"{problem} ({words.splitlines()[-1].strip()})" if words else problem
