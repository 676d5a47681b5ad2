"""One short composition of source, stages and sink for each command."""
