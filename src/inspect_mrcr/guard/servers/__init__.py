"""The servers that people run themselves."""
