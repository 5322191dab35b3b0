"""`python -m tests.support.fake_cli ARGS` is the insightseg command on stand-in models."""

from insightseg.cli.main import main
from insightseg_core.settings import EngineSettings
from tests.support.fakes import fake_perception

if __name__ == "__main__":
    EngineSettings.perception = lambda settings: fake_perception(settings.home, settings.cache_mb << 20)
    main()
