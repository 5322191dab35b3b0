"""The two ways in which a caller proves that it knows the password."""

import base64
import hashlib
import hmac
from functools import cache

SECRET_HEADER = "X-InsightSeg-Secret"


@cache
def webhook_secret(password: str) -> str:
    """What Label Studio sends with events, in place of basic auth.

    Its users can read a webhook's headers, so this opens nothing but `/webhook` and is slow to trace to the password.
    """
    return hashlib.pbkdf2_hmac("sha256", password.encode(), b"insightseg webhook", 200_000).hex()


def has_secret(header: str, password: str) -> bool:
    return hmac.compare_digest(header.encode(), webhook_secret(password).encode())


def has_password(authorization: str, password: str) -> bool:
    """Check a basic Authorization header. The user name is free."""
    scheme, _, encoded = authorization.partition(" ")
    try:
        given = base64.b64decode(encoded).partition(b":")[2]
    except ValueError:
        return False
    # Browsers send UTF-8, and Label Studio's HTTP client Latin-1.
    spellings = (given, given.decode("latin-1").encode())
    return scheme.lower() == "basic" and any(hmac.compare_digest(s, password.encode()) for s in spellings)
