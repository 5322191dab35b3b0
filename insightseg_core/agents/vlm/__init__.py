"""Asking a vision-language model: providers, validation, retries and spending."""
