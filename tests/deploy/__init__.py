"""Checks of the image, the manifests, the alerts and the dashboard."""
