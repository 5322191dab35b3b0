"""Adapters: small networks on frozen features, trained in the background, that draw objects as the team does."""
