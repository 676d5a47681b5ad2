"""Web archives: WARC, and WET, which is WARC with the pages' plain text."""
