"""The evidence layer: what annotators kept and changed, and the fits that decide with it."""
