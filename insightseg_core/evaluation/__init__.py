"""Replaying a labelled set to measure what memory adds."""
