"""The stages put together: the library's functions, the commands, batches and the page."""
