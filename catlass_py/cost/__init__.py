"""The cost model: from a schedule and what it works on, to the time that a chip would take."""
