"""Each module here has a typer `app`, and imports what is slow only inside its commands."""
