"""`python -m tests.support.fake_cli ARGS` is the insightseg command on stand-in models."""

import os

from insightseg.cli.main import main
from insightseg_core.settings import EngineSettings
from tests.support.fakes import fake_perception

if __name__ == "__main__":
    adapts = "INSIGHTSEG_TRAIN_ADAPTERS" in os.environ  # only where a test asks, since it takes seconds
    EngineSettings.perception = lambda it: fake_perception(it.home, it.cache_mb << 20, adapts=adapts)
    main()
