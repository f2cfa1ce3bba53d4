from tests.evaluation.machine import machine  # noqa: F401
