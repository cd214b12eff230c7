"""Listening sockets, and what may leave this device."""
