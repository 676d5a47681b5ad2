"""The page of a recipe: its mixes, each source's funnel, samples of the result, and the page of each step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from markupsafe import Markup

from etl.base.results import SOURCES
from etl.base.storage import Location
from etl.recipes.record import SOURCE, Record
from etl.report.columns import Sections
from etl.report.funnel import levels_of
from etl.report.job import job_view
from etl.report.redaction import Scrubber
from etl.report.samples import spread
from etl.report.templates import fill
from etl.run.output import audit, lines_of
from etl.sinks.usage import with_present_path

_PASSAGES, _PICTURES = 3, 12
"""The page of the step has more."""


def render_recipe(record: Record, out: Location, tokenizer: Any = None) -> str:
    folders, scrub, problems = record.folders(out), Scrubber.of_recipe(record, out), list[str]()
    steps = {name: with_present_path(audit.own_status(folder), folder) for name, folder in folders.items()}
    views = {name: job_view(folder, scrub, tokenizer) for name, folder in folders.items()}
    record = record.counted(steps)
    complete = [name for name, step in steps.items() if step.complete]
    results = [name for mix in record.funnels_by_mix for name in record.results_of(mix) if name in views]
    mixes = {name: each for name, each in record.funnels_by_mix.items() if each[0].drawn is not None}
    levels = levels_of(record, out, steps, problems)

    def section(template: str, name: str, **values: Any) -> Markup:
        return Markup(fill(template, scrub, **views[name] | values))

    samples = [
        section("samples.html", name, samples_title=f"Samples from {name}/", pictures=spread(pictures, _PICTURES))
        for name, pictures in ((name, views[name]["pictures"]) for name in results)
    ]
    passages = [
        section("cut_passages.html", name, step=f"{name}/", cut_passages=view["cut_passages"][:_PASSAGES])
        for name, view in views.items()
    ]
    return fill(
        "recipe.html",
        scrub,
        out=str(out),
        status="complete" if len(complete) == len(record.steps) else "unfinished",
        record=record,
        steps=steps,
        lines={name: lines_of(step) for name, step in steps.items()},
        funnels=record.sources,
        levels=levels,
        has_repeats=any(record.has_repeats(steps, mix) for mix in record.funnels_by_mix),
        documents=record.documents(steps),
        sections=[*samples, *passages],
        columns_of={
            name: _of_source(views[SOURCES + name]["columns"]) for name in levels if SOURCES + name in complete
        },
        problems=[*problems, *(f"{name}: {problem}" for name, view in views.items() for problem in view["problems"])],
        tokens={name: steps[name].tokens for name in results if name in complete},
        mixes={name: each for name, each in mixes.items() if name or len(each) > 1},
        pages={name: section("job.html", name, title=name) for name in views},
        anchors={name: f"step-{number}" for number, name in enumerate(record.steps, 1)},
    )


def _of_source(columns: Sections) -> Sections:
    """The columns after a source's own cleaning, which is where a threshold is chosen."""
    return replace(columns, constants=[each for each in columns.constants if each.name != SOURCE])
