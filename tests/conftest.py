import gc

from hypothesis import HealthCheck, settings

from aotc.cli import GC_ALLOCATIONS

gc.set_threshold(GC_ALLOCATIONS)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
