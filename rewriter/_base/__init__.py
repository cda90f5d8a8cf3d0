"""What every stage shares: errors, limits, options, reports and stored formats."""
