"""In the user's process: run one experiment on one device."""
