"""The worker: describes images and keeps the search index current."""

import os

# Both libraries report to their makers unless told otherwise before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
