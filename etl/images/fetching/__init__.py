"""Getting the image of each row: from the web, or from a bucket or folder."""
