"""The model of the hardware and of what runs on it. It does no I/O; the clock and the seed are passed in."""
