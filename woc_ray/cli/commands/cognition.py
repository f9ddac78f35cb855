"""`woc cognition run` and `woc cognition score`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from woc_ray.cli.flags import add_json_flag, add_sampling_flags, count
from woc_ray.cli.runner import COMPLETE, INTERRUPTED, print_results, print_run_tables, sample, tell, telling_warnings
from woc_ray.errors import InputError

if TYPE_CHECKING:
    from woc_ray.analysis.contents import Contents

PURPOSE = "run and score the visual cognition experiments"
_RUN_PURPOSE = "ask a model that sees the experiments' questions, or whatever the folder still lacks, and score it"
_SCORE_PURPOSE = "score a run, or the published answers, against the truth and against people"
_DATA_HELP = "a copy of the authors' repository (default: download)"
_MODEL_HELP = (
    "a model that sees: vllm:HF_ID, local:HF_ID, openai:NAME or anthropic:NAME; repeatable "
    "(default: local:HuggingFaceTB/SmolVLM-256M-Instruct)"
)


def add_flags(command: ArgumentParser) -> None:
    subparsers = command.add_subparsers(required=True, metavar="run|score")
    for name, purpose, add, carry_out in [
        ("run", _RUN_PURPOSE, _add_run_flags, main),
        ("score", _SCORE_PURPOSE, _add_score_flags, _score),
    ]:
        description = purpose[0].upper() + purpose[1:] + "."
        subcommand = subparsers.add_parser(name, help=purpose, description=description, conflict_handler="resolve")
        subcommand.set_defaults(main=carry_out)
        add(subcommand)


def _add_run_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "experiments",
        nargs="*",
        metavar="EXPERIMENT",
        help="towers, jenga, michotte, astronaut or help_or_hinder (default: all five)",
    )
    add_sampling_flags(command, default_n=100)
    # These three replace the sampling flags of the same names, because their defaults differ here.
    add("-m", "--model", action="append", dest="models", metavar="MODEL", help=_MODEL_HELP)
    add("--out", metavar="DIR", help="the run folder (default: cognition, under $WOC_RUNS or runs/)")
    add(
        "--extract",
        choices=["missing", "always", "never"],
        help="when to ask the model, without the image, for the answer in its own reply (default: never)",
    )
    add("--images", type=count, metavar="K", help="only the first K images of each experiment (default: all)")
    add(
        "--variant",
        action="append",
        default=[],
        dest="variants",
        metavar="NAME",
        help="default, prompting (context by way of answering), characters (small changes), all, or one variant of "
        "those; repeatable",
    )
    add("--prompts", type=Path, metavar="FILE", help="exact wording, as JSON (default: the built-in prompts)")
    add("--data", type=Path, metavar="DIR", help=_DATA_HELP)


def _add_score_flags(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="DIR", nargs="?", help="a folder that `woc cognition run` wrote")
    command.add_argument("--published", action="store_true", help="score the study's five models and its people")
    command.add_argument("--data", type=Path, metavar="DIR", help=_DATA_HELP)
    add_json_flag(command)


def main(arguments: Namespace) -> int:
    from woc_ray.analysis.contents import read_contents
    from woc_ray.experiments.cognition.study import cognition_study
    from woc_ray.store.folder import default_location

    with telling_warnings():
        study = cognition_study(
            arguments.experiments,
            arguments.variants,
            data=arguments.data,
            prompts=arguments.prompts,
            first_images=arguments.images,
        )
    arguments.out = arguments.out or default_location("cognition")
    # With --json only the scores are printed, since the output is one object. The run's warnings follow the scores.
    status = sample(study, arguments, use_ray=True, show=(lambda _: None) if arguments.json else print_run_tables)
    if not arguments.dry_run and status != INTERRUPTED:
        stored = read_contents(arguments.out)
        try:
            _print_scores(stored, arguments, published=False)
        except InputError as error:
            raise InputError(
                f"The replies are kept in {stored.folder.location}, but could not be scored. {error} "
                "Then run `woc cognition score` on that folder."
            ) from None
    return status


def _score(arguments: Namespace) -> int:
    from woc_ray.analysis.contents import read_contents

    if arguments.folder is None and not arguments.published:
        raise InputError("Name a folder that `woc cognition run` wrote, or give --published.")
    stored = None if arguments.folder is None else read_contents(arguments.folder)
    _print_scores(stored, arguments, published=arguments.published)
    return COMPLETE


def _print_scores(stored: "Contents | None", arguments: Namespace, *, published: bool) -> None:
    from woc_ray.api.terminal import console
    from woc_ray.cli.tables import say, table
    from woc_ray.experiments.cognition.scores import score_all
    from woc_ray.experiments.cognition.tables import footnotes, score_tables

    scores = score_all(stored, arguments.data, published=published, announce=tell)

    def print_tables() -> None:
        out = console()
        for each in score_tables(scores["results"]):
            columns = dict(zip(each.headings, map(list, zip(*each.rows.values(), strict=True)), strict=True))
            say(out, f"{each.experiment}: {each.question}", "bold")
            out.print(table({"": list(each.rows), **columns}))
            for who, note in each.notes:
                say(out, f"{who}: {note}", "dim")
            out.print()
        for line in footnotes(scores["results"]):
            say(out, line)

    print_results(scores, print_tables, as_json=arguments.json)
