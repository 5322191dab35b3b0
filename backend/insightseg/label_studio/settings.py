"""Where Label Studio is, and which private hosts images may come from."""

from typing import Annotated, Any

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import NoDecode

from insightseg.label_studio.client import LabelStudio
from insightseg_core.errors import InputError
from insightseg_core.settings import Environment

HOW_TO_CONNECT = (
    "set LABEL_STUDIO_URL to Label Studio's address and LABEL_STUDIO_API_KEY to a token from its Account & Settings"
)


class LabelStudioSettings(Environment):
    url: str | None = Field(default=None, validation_alias="LABEL_STUDIO_URL")
    api_key: SecretStr | None = Field(default=None, validation_alias="LABEL_STUDIO_API_KEY")
    """A personal access token or a legacy token."""
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    """Private hosts that tasks may point at: names, `name:port`, addresses or networks."""

    @field_validator("url")
    @classmethod
    def _http(cls, url: str | None) -> str | None:
        if url and not url.strip().lower().startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        return url and url.strip().rstrip("/")

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split(cls, hosts: Any) -> Any:
        return hosts.replace(",", " ").split() if isinstance(hosts, str) else hosts

    def client(self) -> LabelStudio | None:
        return LabelStudio(self.url, self.api_key.get_secret_value()) if self.url and self.api_key else None

    def require_client(self) -> LabelStudio:
        if client := self.client():
            return client
        raise InputError(HOW_TO_CONNECT)
