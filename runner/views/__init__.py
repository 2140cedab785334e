"""Results and progress, for people and for programs.

A module of `results` makes a `document` of one kind of result, and each module of `renderers`
writes any document in one format. `reports` puts the documents of stored results together.
A new result needs one module in `results`. If it is stored, it also needs a line in the table of
searches in `reports/report.py`.
"""
