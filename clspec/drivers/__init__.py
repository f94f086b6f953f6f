"""In the user's process: find and install drivers, and supervise their workers."""
