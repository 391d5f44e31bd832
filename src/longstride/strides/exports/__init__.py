"""Work in other people's formats: ATIF trajectories, Harbor trials, SWE-bench predictions and OpenTelemetry spans.

`harbor.py` runs in Harbor's own process and imports next to nothing of ours. Only `otlp.py` imports OpenTelemetry.
"""
