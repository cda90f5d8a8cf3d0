"""For a worker to run in place of something else. It imports nothing that is slow."""

import os


def crash(*_):
    os.abort()
