"""Programs on disk: a versioned JSON program beside safetensors weights."""
