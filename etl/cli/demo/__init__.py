"""The steps of `etl demo`, in the order of each module's `ORDER`.

A module's `steps(folder)` makes the data that it needs, unless that is there, and yields a title and the arguments
of each `etl` command to run in `folder`. What it prints after a yield follows that command's output.
"""
