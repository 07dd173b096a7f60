import shlex
import sys

import pytest

from catlass_py.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, checks its status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(line, status=0):
        assert main(shlex.split(line)) == status
        return capsys.readouterr()

    return call
