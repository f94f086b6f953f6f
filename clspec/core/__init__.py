"""Plain data and pure functions for any process: experiments, observations and diagnostics."""
