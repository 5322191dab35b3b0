"""Times every interface beside the plain pipeline, in one run: `python -m benchmarks.speed --help`."""
