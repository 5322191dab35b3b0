"""`python -m tests.support.fake_cli ARGS` is the insightseg command on stand-in models."""

from insightseg import assembly
from insightseg.cli.main import main
from tests.support.fakes import fake_perception

if __name__ == "__main__":
    assembly.build_perception = lambda settings: fake_perception(settings.home, settings.cache_mb << 20)
    main()
