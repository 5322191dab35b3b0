"""Finding mistakes in finished labels. `run.py` has the steps in order."""
