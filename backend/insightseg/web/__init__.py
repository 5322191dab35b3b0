"""The HTTP server around the service, its pages, and the same service behind label-studio-ml."""
