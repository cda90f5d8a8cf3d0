"""The --html page."""
