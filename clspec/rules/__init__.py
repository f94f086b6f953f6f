"""Rules, each of which checks one statement of the specification. They run in a worker process."""
