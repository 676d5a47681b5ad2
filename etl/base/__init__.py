"""What every layer stands on: storage, the row convention, the tar stream, errors and sizes."""
