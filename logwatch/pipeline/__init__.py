"""From logs to a report: ``reading``, then ``analysis``. ``explain`` calls the two in turn."""
