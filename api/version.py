"""The installed version."""

full_version = "0.1.0"
