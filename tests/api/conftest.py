from tests.cli.conftest import no_ray  # noqa: F401
