"""`--batch`. Only a run with that flag imports `provider.py`, which needs private names of Inspect."""
