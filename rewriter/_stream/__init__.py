"""Changes to a folded model for deployment: exposed state, a free step count, or fixed sizes."""
