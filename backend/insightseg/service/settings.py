"""Settings of the server and its job runners."""

from pydantic import Field, SecretStr

from insightseg_core.settings import Environment


class ServiceSettings(Environment):
    password: SecretStr | None = None
    """Needed on any address but loopback."""
    redis_url: SecretStr | None = Field(default=None, validation_alias="REDIS_URL")
    max_request_mb: int = Field(default=512, ge=1)
    """Retrieve Predictions sends every selected task with all its masks, about 20 kB each."""

    inference_slots: int | None = Field(default=None, ge=1)
    """Task opens in progress at once. By default 1, since a model uses every core; more on CUDA or with a VLM."""
    predict_deadline: float = Field(default=45, gt=0)
    """Seconds. Label Studio allows 100, and proxies in front of it often 60."""
    version_debounce: float = Field(default=10, ge=0)
    """The least number of seconds between two versions that lessons cause."""
    upcoming: int = Field(default=16, ge=0, le=100)
    """How many tasks are prepared ahead of the annotators."""
    reconcile_minutes: float = Field(default=15, gt=0)
    background_vlm_images: int = Field(default=100, ge=0)
    """How many images of a project may go to a VLM in a day without anyone having asked for it."""
    lease_seconds: float = Field(default=20, gt=0)
    """How long a job stays with a process that has gone silent."""
