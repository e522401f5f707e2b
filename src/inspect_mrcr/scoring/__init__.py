"""How a reply is found in a sample and explained. It reads only what a log keeps, so any log can be regraded."""
