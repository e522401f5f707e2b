"""The benchmark itself: pure functions, with no Inspect and no I/O."""
