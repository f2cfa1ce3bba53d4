"""Cameras and live streams."""
