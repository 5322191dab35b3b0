"""The first source of regions: a detector's boxes, judged by a vote and outlined by the segmenter."""
