"""What the score is worth, whether the bound of `accept` holds, and whether an order of tasks teaches faster."""
