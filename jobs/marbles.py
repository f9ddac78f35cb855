"""MARBLES as a Ray job, with the flags of `woc run`. Copy it, and change the study and the defaults.

ray job submit -- python jobs/marbles.py
ray job submit -- python jobs/marbles.py -m vllm:Qwen/Qwen2.5-14B-Instruct -n 10000 --out s3://BUCKET/marbles
"""

import sys

import woc_ray


def choose_model(job: woc_ray.Job) -> None:
    """Default to a model that the cluster can run, and say which."""
    if job.has_gpus():
        defaults = "-m vllm:Qwen/Qwen2.5-7B-Instruct -n 1000 --engine-arg max_model_len=4096"
        note = f"There are GPUs to be had, so the defaults are: {defaults}."
    else:
        defaults = "-m local:HuggingFaceTB/SmolLM2-135M-Instruct -n 3 --max-tokens 300 --engine-arg device=cpu"
        note = (
            f"There is no GPU to be had, so the defaults are: {defaults}. "
            "That is a small test model: it shows that everything works, and no more."
        )
    print(note, "Name another model with -m.", file=sys.stderr)
    job.set_defaults(defaults.split())


def main() -> None:
    # The job reads the flags, makes `ray job stop` act like Ctrl-C, and turns errors into messages and exit statuses.
    with woc_ray.Job() as job:
        study = woc_ray.Study(name="marbles", questions="marbles")
        if not job.arguments.models:
            choose_model(job)
        options = job.options(study)  # with --dry-run, this prints the forecast and ends the script
        run = woc_ray.run(study, **options)
        job.print_results(run)


if __name__ == "__main__":
    main()
