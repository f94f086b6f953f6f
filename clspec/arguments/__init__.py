"""The kinds of argument. Each is validated in the user's process, and uploaded in a worker."""
