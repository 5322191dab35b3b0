"""`insightseg studio`: Label Studio and the backend, started together on one machine."""
