"""The `insightseg` command."""
