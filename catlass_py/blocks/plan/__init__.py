"""Planning a call: every check that needs no data, and the `Plan` that they end in."""
