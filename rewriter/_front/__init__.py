"""Front ends. Each reads one format into a program, and can run that format for reference."""
