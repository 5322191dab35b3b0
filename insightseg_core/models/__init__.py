"""What the models see in an image. None of it depends on memory, so all of it is cached."""
