"""twinstep."""
