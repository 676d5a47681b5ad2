"""OUT: save Mistral 7B's tokenizer, which its makers' package holds, as a folder that transformers loads."""

import sys
import tempfile
from importlib import metadata
from pathlib import Path

from transformers import LlamaTokenizer

if __name__ == "__main__":
    model = metadata.distribution("mistral-common").locate_file("mistral_common/data/tokenizer.model.v1")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.model").write_bytes(model.read_bytes())
        LlamaTokenizer.from_pretrained(folder, add_bos_token=True).save_pretrained(sys.argv[1])
