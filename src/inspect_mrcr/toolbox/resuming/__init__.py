"""`mrcr resume`: a run, rebuilt from its logs to buy just the rows that it lacks."""
