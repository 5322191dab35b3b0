"""The InsightSeg engine."""
