"""The log of the long-running commands."""

import logging

from insightseg.terminal import plain


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Users' text can neither drive the terminal nor pass for a line of its own."""
        return plain(super().format(record)).replace("\n", "\n    ")


def start_logging() -> None:
    """Libraries log only warnings: at lower levels they print URLs, which may be signed."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("insightseg").setLevel(logging.INFO)
