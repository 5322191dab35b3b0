"""The commands that work on files: labelling a folder, and learning from or evaluating on finished labels."""
