"""A file for each `mrcr` command. Each is a function that a notebook can call."""
