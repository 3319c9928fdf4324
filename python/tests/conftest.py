from hypothesis import HealthCheck, settings

# The same examples on every run, and no limit on their time.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
