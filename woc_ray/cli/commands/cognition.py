from argparse import ArgumentParser, Namespace
from pathlib import Path

from woc_ray.cli import INTERRUPTED, cognition_score
from woc_ray.cli.flags import add_sampling_flags, count
from woc_ray.cli.results import print_run_tables, telling_warnings
from woc_ray.cli.sampling import composed, sample
from woc_ray.errors import InputError

PURPOSE = "run and score the visual cognition experiments"
_RUN_PURPOSE = "ask a model that sees the experiments' questions, or whatever the folder still lacks, and score it"
_MODEL_HELP = (
    "a model that sees: vllm:HF_ID, local:HF_ID, openai:NAME or anthropic:NAME; repeatable "
    "(default: local:HuggingFaceTB/SmolVLM-256M-Instruct)"
)


def add_flags(command: ArgumentParser) -> None:
    subparsers = command.add_subparsers(required=True, metavar="run|score")
    for name, purpose, add, carry_out in [
        ("run", _RUN_PURPOSE, _add_run_flags, main),
        ("score", cognition_score.PURPOSE, cognition_score.add_flags, cognition_score.main),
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
    # These three replace the usual ones, whose defaults differ.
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
    add("--data", type=Path, metavar="DIR", help="a copy of the authors' repository (default: download)")


def main(arguments: Namespace) -> int:
    from woc_ray.analysis.contents import read_contents
    from woc_ray.experiments.cognition.study import cognition_study
    from woc_ray.store.locations import default_location

    with telling_warnings():
        study = cognition_study(
            arguments.experiments,
            arguments.variants,
            data=arguments.data,
            prompts=arguments.prompts,
            first_images=arguments.images,
        )
    study = composed(study, arguments)
    arguments.out = arguments.out or default_location("cognition")
    # The JSON is the scores', and there is room for one object. `woc show --json` has the estimates.
    # The run's warnings follow the scores.
    status = sample(study, arguments, use_ray=True, show=(lambda _: None) if arguments.json else print_run_tables)
    if not arguments.dry_run and status != INTERRUPTED:
        stored = read_contents(arguments.out)
        try:
            cognition_score.print_scores(stored, arguments.data, as_json=arguments.json)
        except InputError as error:
            raise InputError(
                f"The replies are kept in {stored.folder.location}, but could not be scored. {error} "
                "Then run `woc cognition score` on that folder."
            ) from None
    return status
