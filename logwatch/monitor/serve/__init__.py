"""Publish the watcher's state: metrics, the live report and the HTTP server."""
