"""Finding the documents that copy an earlier one."""
