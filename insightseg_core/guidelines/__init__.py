"""Turning a written guideline document into a policy's rules."""
