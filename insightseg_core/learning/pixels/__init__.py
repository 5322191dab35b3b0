"""A source of regions for what detectors miss: a linear classifier of pixels."""
