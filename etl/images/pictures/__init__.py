"""A folder or zip of pictures as an input, with the captions and metadata that lie beside them."""
