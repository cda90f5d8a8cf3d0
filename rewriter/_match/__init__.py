"""Patterns find single steps. Node names and node order are never evidence."""
