"""Reports a failure without the data that it happened on."""

import logging
import traceback

from insightseg_core.errors import InsightSegError


def describe(error: BaseException) -> str:
    """Libraries quote their input after the first line of a message, so of an unexpected error only that is kept."""
    if isinstance(error, InsightSegError):
        return str(error).replace("\0", "")[:2000]
    first_line = str(error).partition("\n")[0].replace("\0", "")
    return f"{type(error).__name__}: {first_line[:200]}"


def log_failure(log: logging.Logger, what: str, error: BaseException) -> None:
    if isinstance(error, InsightSegError):
        log.warning("%s failed: %s", what, describe(error))
    else:
        log.error("%s failed: %s\n%s", what, describe(error), "".join(traceback.format_tb(error.__traceback__)))
