"""Where data is kept and which models run, from the environment or `.env`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from insightseg_core.errors import InputError
from insightseg_core.models.catalogue import ModelNames

if TYPE_CHECKING:  # imported where they are used, so that commands start quickly
    from insightseg_core.memory.database import Database
    from insightseg_core.models.perception import Perception

_DEFAULT = ModelNames()


class Environment(BaseSettings):
    """The base of every group of settings. A field `x` is read from `INSIGHTSEG_X` unless it has an alias."""

    model_config = SettingsConfigDict(
        env_prefix="INSIGHTSEG_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        populate_by_name=True,
    )

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Read the settings. A flag that is not None wins over the environment."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            names = [str(problem["loc"][0]) if problem["loc"] else "settings" for problem in error.errors()]
            causes = (
                f"{name if name.isupper() else 'INSIGHTSEG_' + name.upper()}: {problem['msg']}"
                for name, problem in zip(names, error.errors(), strict=True)
            )
            raise InputError("; ".join(causes)) from None
        except UnicodeDecodeError:
            raise InputError(f"{Path('.env').absolute()} is not UTF-8 text; save it as UTF-8") from None


class EngineSettings(Environment):
    home: Path = Field(default_factory=lambda: user_data_path("insightseg"))
    database_url: SecretStr | None = None
    """Defaults to a SQLite file in `home`."""
    cache_mb: int = Field(default=4096, ge=1)

    detector: str = _DEFAULT.detector
    open_detector: str = _DEFAULT.open_detector
    segmenter: str = _DEFAULT.segmenter
    patch_encoder: str = _DEFAULT.patch_encoder
    text_encoder: str = _DEFAULT.text_encoder
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    runtime: Literal["auto", "torch"] = "auto"
    """`auto` runs on OpenVINO on a CPU; `torch` is the plain float32 path."""
    train_adapters: bool = True

    @field_validator("home", *vars(_DEFAULT), mode="before")
    @classmethod
    def _expand_tilde(cls, path: str | Path) -> str:
        """No shell has seen a `~` in `.env`."""
        return str(Path(path).expanduser() if str(path).startswith("~") else path)

    @property
    def models(self) -> ModelNames:
        return ModelNames(self.detector, self.open_detector, self.segmenter, self.patch_encoder, self.text_encoder)

    def open_database(self) -> "Database":
        from insightseg_core.memory.database import Database

        return Database(self.database_url.get_secret_value()) if self.database_url else Database.in_folder(self.home)

    def perception(self) -> "Perception":
        from insightseg_core.models.perception import Perception

        size = self.cache_mb << 20
        return Perception.load(self.home, self.models, self.device, self.runtime, size, adapts=self.train_adapters)
