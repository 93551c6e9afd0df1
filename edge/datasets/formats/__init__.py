"""Dataset formats. Each module has a reader that returns a `DatasetIndex`, and `registry` selects among them.

A label is either read as its labelling tool defines it, or becomes an error that gives the cause. None is skipped.
"""
