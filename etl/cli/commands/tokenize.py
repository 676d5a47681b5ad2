"""`etl tokenize`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from etl.cli import options, running

if TYPE_CHECKING:
    from etl.run.summary import Summary


@click.command("tokenize")
@options.inputs
@options.output
@options.tokenizer(required=True)
@click.option("--max-length", type=options.POSITIVE, help="Tokens in a row.  [default: 1024; none for ragged]")
@click.option("--layout", type=click.Choice(["padded", "ragged"]), default="padded", show_default=True)
@click.option("--dtype", type=click.Choice(["int32", "int64"]), default="int32", show_default=True)
@click.option("--tokens", type=options.COUNT, help="Write exactly this many tokens, such as 500M.")
@options.keep
@click.option("--name-by-input", is_flag=True, help="Name outputs STEM-00000.parquet after their inputs.")
@options.reading
@running.job
def command(inputs: tuple[str, ...], out: str, controls: dict[str, Any], **flags: Any) -> Summary:
    """Tokenize a corpus to Parquet, with the ids that transformers gives.

    An INPUT is a file, folder or glob of Parquet, JSON Lines or plain text, local or at any fsspec URL.

    \b
    etl tokenize 'corpus/*.parquet' -o tokens --tokenizer openai-community/gpt2
    """
    with running.loading_tokenizer(flags, ["etl.jobs.tokenize"]) as tokenizer:
        from etl.jobs.tokenize import tokenize_corpus

        reading = running.reading(flags, controls)
        return tokenize_corpus(inputs, out, tokenizer(), reading=reading, **flags, **controls)
