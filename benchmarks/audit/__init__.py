"""How many spoiled regions an audit finds."""
