"""Turn files, pipes, archives, notebooks and JSON exports into streams of log text."""
