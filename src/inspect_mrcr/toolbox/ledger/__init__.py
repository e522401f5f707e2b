"""Logs, saved tables and imports as runs, each with the one result that counts for each of its rows."""
