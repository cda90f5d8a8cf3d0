"""Processes for the libraries that read a customer's file, and that may abort, hang, or take seconds to import.

They are plain subprocesses. multiprocessing would import the caller's script once more, which needs a `__main__` guard.
"""
