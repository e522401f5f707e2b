"""What each provider and server needs, and its prices."""
