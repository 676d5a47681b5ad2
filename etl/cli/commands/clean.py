"""`etl clean`."""

from __future__ import annotations

from typing import Any

import click

from etl.base.errors import UsageError
from etl.base.spelling import flag
from etl.cli import options, running
from etl.run.cluster import warm_up
from etl.run.output import Summary


class _WithStageFlags(click.Command):
    """Gets its stages' flags on first use. Finding them imports Dask, which `etl --help` has no time for."""

    _has_stage_flags: bool

    @property
    def params(self) -> list[click.Parameter]:
        if not self._has_stage_flags:
            after = [param.name for param in self._params].index("max_repeated") + 1
            self._params[after:after] = self._stage_flags()
            self._has_stage_flags = True
        return self._params

    @params.setter
    def params(self, params: list[click.Parameter]) -> None:
        self._params, self._has_stage_flags = params, False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Local workers do their imports while the driver does its own, so this cannot wait for the parsed flags.
        words = {word.partition("=")[0] for word in args}
        if args and words.isdisjoint(["--scheduler", "--cluster", *ctx.help_option_names]):
            warm_up(["etl.jobs.clean", *running.modules_for_languages(" ".join(args))])
        return super().parse_args(ctx, args)

    def _stage_flags(self) -> list[click.Parameter]:
        from etl.jobs.clean_options import PRESETS, stage_options

        preset = click.option(
            "--preset",
            type=click.Choice(list(PRESETS)),
            help="Set the flags of a published recipe. Your own flags win, and `none` leaves a step out.",
        )
        flags = options.together(preset, *map(options.optional_flag, stage_options().values()))
        added = click.command("flags")(flags(lambda: None)).params
        taken = {"--help", "--controls"}
        for param in (*self._params, *added):
            names = {*param.opts, *param.secondary_opts, flag(param.name or "")}
            if clash := sorted(names & taken):
                raise UsageError(f"A stage has the flag {clash[0]}, which etl clean has too. Give it another `name`.")
            taken |= names
        return added


@click.command("clean", cls=_WithStageFlags)
@options.inputs
@options.output
@options.filters(min_chars=0, max_repeated=1)
@options.seed
@click.option(
    "--format", type=options.Formats(["parquet", "jsonl"]), help="[default: parquet, unless OUT is FILE.jsonl]"
)
@click.option("--compression", type=click.Choice(["zstd", "none"]), help="For JSON Lines.  [default: none]")
@click.option("--name-by-input", is_flag=True, help="Name outputs STEM-00000.parquet after their inputs.")
@options.part_size
@options.reading
@running.job
def command(inputs: tuple[str, ...], out: str, controls: dict[str, Any], **flags: Any) -> Summary:
    """Filter and deduplicate a corpus, keeping its columns.

    An INPUT is a file, folder or glob of Parquet, Arrow, JSON, CSV, plain text, WARC or WET, local or at any fsspec
    URL. `etl rejects OUT` then shows what was removed, and why.

    \b
    etl clean raw/ -o clean --quality --dedup near
    etl clean 'crawl/*.warc.gz' -o clean --preset fineweb
    """
    from etl.jobs.clean import clean_corpus
    from etl.jobs.clean_options import CleanOptions, flag_names

    stages = options.take(flags, *flag_names())
    CleanOptions.of(stages)  # which refuses flags that cannot work, before any input is read
    return clean_corpus(inputs, out, reading=running.reading(flags, controls), stages=stages, **flags, **controls)
