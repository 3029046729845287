"""The figures of a kernel, as plain data that the HTML page draws as SVG."""
