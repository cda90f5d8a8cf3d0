"""For a worker to run in place of something else. A confined one could not import a function of the tests."""

import os
import signal


class _OnArrival:
    def __init__(self, function, *arguments):
        self._call = function, arguments

    def __reduce__(self):
        return self._call


crash = _OnArrival(os.abort)
kill = _OnArrival(signal.raise_signal, signal.SIGKILL)
