"""Finds steps that repeat, by structure alone. It knows no pattern, and changes nothing."""
