"""A study file as a Ray job, with the flags of `woc run`. With none, MARBLES on the paper's open models:

ray job submit -- python jobs/sweep.py
ray job submit -- python jobs/sweep.py my-study.yaml -n 10000 --out s3://BUCKET/sweep
"""

from argparse import ArgumentParser
from pathlib import Path

import woc_ray


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument(
        "study",
        nargs="?",
        default=Path(__file__).with_name("open-models.yaml"),
        help="a study file, a questions file or marbles (default: open-models.yaml, beside this script)",
    )
    with woc_ray.Job(parser) as job:
        study = job.arguments.study
        run = woc_ray.run(study, **job.options(study))
        job.print_results(run)


if __name__ == "__main__":
    main()
