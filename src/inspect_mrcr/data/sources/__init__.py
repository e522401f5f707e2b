"""Where rows come from. Each lab has a file here."""
