"""The report: one HTML page, with its tables and figures as files beside it. Internal.

`writing` is the entry point. `accuracy`, `questions` and `run_details` turn the runs (`data`) into sections
(`content`), and `export` and `figures` write those as HTML, CSV, LaTeX, SVG and PDF.
"""
