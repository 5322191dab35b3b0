"""The edits that a prediction is expected to need."""

UNTAUGHT = 99.0
"""For a label that no detector knows and no annotator has been asked for: more than any usable prediction has."""
