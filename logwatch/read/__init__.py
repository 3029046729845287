"""Bytes in: files, compression, notebooks and JSON exports."""
