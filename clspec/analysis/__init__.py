"""In the user's process: compare, blame, audit and peak, each a loop over `observe`."""
