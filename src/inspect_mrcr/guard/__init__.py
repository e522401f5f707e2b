"""What a live request passes through, and what watches over a run. Start with `wrapper.py`."""
