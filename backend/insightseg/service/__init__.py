"""What the backend does for Label Studio projects, whichever server or command asks for it."""
