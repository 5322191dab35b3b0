"""Errors whose message is meant for a user: what happened, to which file or task, and what to change."""


class InsightSegError(Exception):
    """The base of every expected failure."""


class InputError(InsightSegError):
    """An image, annotation, label or setting cannot be used. Trying again will not help."""


class LimitError(InputError):
    """Input is past one of the limits in `insightseg_core.data.limits`."""


class ModelError(InsightSegError):
    """A model could not be loaded or run."""


class StoreError(InsightSegError):
    """The database cannot be opened or written."""
