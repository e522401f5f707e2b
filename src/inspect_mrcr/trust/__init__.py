"""What a log may make a resume do, and what this machine knows of the user's own runs."""
