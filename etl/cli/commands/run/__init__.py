"""`etl run` and `etl.run_recipe`. A recipe's keys are made from the other commands' flags, so it is read here."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from etl.base.options import only
from etl.base.storage import Where
from etl.cli import options, running
from etl.run.output import Controls, Summary


@click.command("run")
@click.argument("recipe", metavar="RECIPE.yaml")
@options.output
@click.option("--rebuild", is_flag=True, help="Discard and redo the steps that are stale.")
@running.job
def command(recipe: str, out: str, rebuild: bool, controls: dict[str, Any]) -> Summary:
    """Build a training set from a recipe: clean, mix and tokenize.

    A recipe's keys are the flags of `etl clean` and `etl tokenize`, and its paths are relative to the file. Each step
    is an output in OUT, and the result is in OUT/tokens. After a change, --dry-run says which steps are stale.

    \b
    sources:
      web:  {inputs: crawl/, weight: 0.75, clean: {quality: true}}
      code: {inputs: "code/*.parquet", text_column: content, weight: 0.25, max_repeats: 2}
    clean: {dedup: near}
    tokens: 10B
    tokenize: {tokenizer: ./model, layout: best-fit, max_length: 2048, shuffle: true}
    """
    from etl.run.cluster import warm_up

    if not controls["dry_run"]:
        # Loading the recipe imports Dask, so only its text is at hand. A pipe can be read only once.
        text = Path(recipe).read_text(errors="replace") if Path(recipe).is_file() and os.access(recipe, os.R_OK) else ""
        modules = ["etl.jobs.clean", "etl.jobs.tokenize", "etl.recipes.steps.tokens"]
        warm_up([*modules, *running.modules_for_languages(text)])
    return run_recipe(recipe, out, rebuild=rebuild, **controls)


def run_recipe(recipe: str | os.PathLike[str], out: Where, *, rebuild: bool = False, **options: Any) -> Summary:
    """Build the training set that the YAML file `recipe` describes. Each step is an output of its own in `out`.

    The same call resumes. A step that is stale, since the recipe or an input has changed, is discarded and redone
    only with `rebuild`. It also takes `dry_run`, `overwrite`, `skip`, `digits`, `progress` and `storage_options`.

    >>> _ = open("recipe.yaml", "w").write("sources: {web: {inputs: corpus/, clean: {dedup: exact}}}")
    >>> etl.run_recipe("recipe.yaml", "built/").about["steps"]
    {'sources/web': 'complete'}
    """
    # A recipe's keys include those of the stages, and finding them imports Dask.
    from etl.cli.commands.run.load import load_recipe
    from etl.recipes.build import build

    controls, loaded = only(Controls, options), load_recipe(recipe)
    return build(loaded, out, rebuild, controls)
