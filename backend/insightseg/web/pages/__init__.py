"""The pages on which people read and steer a memory, and what the `insights` commands share with them."""
