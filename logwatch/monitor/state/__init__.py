"""The watcher's state on disk: its format, the way to and from it, and the SQLite file."""
