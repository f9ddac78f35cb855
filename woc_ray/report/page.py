"""The HTML page: one file, with no script, that asks the network for nothing."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from woc_ray.analysis.estimates import total
from woc_ray.report.axis import WIDTH
from woc_ray.report.cards import HEIGHT
from woc_ray.report.figures import COLOURS, inline_panels
from woc_ray.report.parts import Cards, Cell, Section, Verdict
from woc_ray.report.sources import Sources
from woc_ray.report.tables import headings
from woc_ray.report.text import MISSING, plain, shortened, shown
from woc_ray.study import Study
from woc_ray.wording import counted

_MOST_BYTES = 4_800_000
_CARDS = Markup("<!-- cards -->")  # which no escaped text can imitate


def render(sources: Sources, sections: Sequence[Section], files: str) -> str:
    """The cards go in last, and take the room that the rest has left."""
    studies = [(source.run.manifest.study.name, source.name) for source in sources.runs if source.run]
    names = dict.fromkeys(folder if study == Study.model_fields["name"].default else study for study, folder in studies)
    page = (
        _templates()
        .get_template("page.html")
        .render(
            title=", ".join(names),
            facts=_facts(sources),
            warnings=list(_warnings(sources)),
            sections=sections,
            files=files,
        )
    )
    for part in (part for section in sections for part in section.parts if isinstance(part, Cards)):
        page = page.replace(_CARDS, "".join(_cards(part, _MOST_BYTES - len(page.encode()))), 1)
    return page


def _cards(part: Cards, room: int) -> Iterator[str]:
    macros: Any = _templates().get_template("card.html").module
    count = 0
    for card in part.cards:
        html = str(macros.card(card))
        room -= len(html.encode())
        if room < 0:
            break
        count += 1
        yield html
    if count < part.total:
        yield str(macros.full(count, part.total))


def _facts(sources: Sources) -> Mapping[str, int]:
    models = [row for row in sources.estimates if not row["is_people"]]
    facts = {
        "run": len(sources.runs) if len(sources.runs) > 1 else 0,
        "model": len({row["model"] for row in models}),
        "question": len({(row["question_id"], row["question"]) for row in sources.estimates}),
        "human estimate": sum(row["n_read"] for row in sources.estimates if row["is_people"]),
    }
    return {noun: count for noun, count in facts.items() if count} | {"sample": sum(row["n"] for row in models)}


def _warnings(sources: Sources) -> Iterator[str]:
    for source in sources.all:
        prefix = f"{source.name}: " * (len(sources.runs) > 1 and source.run is not None)
        if source.run and not source.run.complete:
            missing = counted(total(source.summary["estimates"], "n_missing"), "reply", "replies")
            yield (
                f"{prefix}This run is unfinished, with {missing} still to draw. Each crowd is estimated on "
                "its unbroken run of first samples, since short replies arrive sooner than long ones."
            )
        yield from (prefix + source.public(warning) for warning in source.summary["warnings"])


def _cell_class(cell: Cell, is_in_numbers: bool) -> str:
    """Numbers and short names stay on one line."""
    text = shown(cell)
    kind = "n" if is_in_numbers else "long" if len(text) > 50 else "words" if len(text.split()) > 1 else "name"
    return kind + " none" * (text == MISSING)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    templates.globals |= {"COLOURS": COLOURS, "CARDS": _CARDS, "WIDTH": WIDTH, "HEIGHT": HEIGHT}
    templates.filters |= {
        "kind": lambda part: type(part).__name__,
        "headings": headings,
        "shown": shown,
        "cell_class": _cell_class,
        "counted": counted,
        "shortened": shortened,
        "percent": lambda position: f"{100 * position / WIDTH:.3g}%",
        "panels": lambda figure: map(Markup, inline_panels(figure)),  # matplotlib escapes its text
    }
    templates.tests |= {"verdict": lambda cell: isinstance(cell, Verdict)}
    return templates
