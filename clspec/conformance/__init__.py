"""In the user's process: run the rules on each driver, and store and show their verdicts."""
