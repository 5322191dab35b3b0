"""The HTTP server around the service."""
