"""The Workers, the Supervisor and the Meta-Analyzers."""
