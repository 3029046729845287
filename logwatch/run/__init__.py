"""``logwatch run``: start a job with XLA's settings, and keep the evidence for a report.

Three kinds of process take part:

- logwatch itself (``launch``, ``supervisor``) starts the job, forwards signals, and waits.
- The ``collector``, a fork, copies the job's output, caps the dumps, and makes the report.
- Each Python of the job runs ``hook`` and ``recorder``, from copies in the run's ``folder``.
"""
