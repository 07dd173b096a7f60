"""The folder of a test on a device: a call's inputs, its goldens and their manifest."""
