"""INPUT_FOLDER OUT TOKENIZER: datatrove's tokenizer in two processes. It writes whole documents and pads nothing."""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.tokens import DocumentTokenizer

if __name__ == "__main__":
    source, out, name = sys.argv[1:]
    steps = [
        ParquetReader(source),
        DocumentTokenizer(
            f"{out}/data", tokenizer_name_or_path=name, eos_token="<|endoftext|>", shuffle_documents=False
        ),
    ]
    LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=f"{out}/logs").run()
