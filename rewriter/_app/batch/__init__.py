"""Converting many models, each in a worker process that may fail alone."""
