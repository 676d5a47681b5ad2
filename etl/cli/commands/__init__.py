"""One module for each command, which names it `command`. Heavy imports wait until it runs."""
