"""The folder that leads the `PYTHONPATH` of a script's child processes."""
