"""The InsightSeg application: the command line, the Label Studio backend and its jobs."""
