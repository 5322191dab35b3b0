"""Episodes, and the insights and evidence derived from them."""
