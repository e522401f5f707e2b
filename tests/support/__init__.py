"""Rows, loopback servers and short ways to run things, for the tests, the manual and the benchmarks."""
