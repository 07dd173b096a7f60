"""Checked mode: the device acted out, core by core and tile by tile."""
