"""Steps become chains or loops, and those become Recurrence values on a rebuilt time axis."""
