"""The Worker and the Meta-Analyzer that need no VLM."""
