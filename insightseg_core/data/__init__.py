"""The things that every layer speaks of: images, masks, regions, corrections, episodes and insights."""
