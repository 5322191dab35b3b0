"""The InsightSeg application: the command line, the Label Studio backend and its jobs."""

import warnings

# Pillow warns from 89 megapixels. Images are held to a limit of our own, with an error that names the file.
warnings.filterwarnings("ignore", r"Image size .* exceeds limit")
