"""`--batch`. Only a run with that flag imports `batcher.py`, which needs private names of Inspect."""
