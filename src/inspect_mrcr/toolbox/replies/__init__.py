"""`mrcr export` and `mrcr grade`: rows go out to any harness, and its replies come back as a log."""
