"""The case tables: for each function of the API, the awkward ways to call it."""
