"""Background work. A job is a database row; Redis only tells job runners that one is waiting."""
