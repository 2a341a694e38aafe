"""Devices other than the CPU: the back-end interface, and one back end on the array API."""
