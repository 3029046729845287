"""Autotune logs: the files that ``--xla_gpu_dump_autotune_logs_to`` writes."""
