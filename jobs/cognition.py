"""The visual cognition experiments as a Ray job, with the flags of `woc cognition run`:

ray job submit -- python jobs/cognition.py
ray job submit -- python jobs/cognition.py towers -m openai:gpt-5.4 -n 100 --out s3://BUCKET/cognition

These experiments have no public Python interface, so this runs the command. For a job to copy, see marbles.py.
"""

import sys

from woc_ray.cli.jobs import CommandJob


def choose_model(job: CommandJob) -> None:
    """Default to a model that the cluster can run, and say which."""
    if job.has_gpus():
        defaults = "-m vllm:Qwen/Qwen2.5-VL-7B-Instruct -n 1000 --engine-arg max_model_len=8192"
        note = f"There are GPUs to be had, so the defaults are: {defaults}."
    else:
        defaults = (
            "-m local:HuggingFaceTB/SmolVLM-256M-Instruct --images 2 -n 3 --max-tokens 24 "
            '--engine-arg mm_processor_kwargs={"do_image_splitting":false}'
        )
        note = (
            f"There is no GPU to be had, so the defaults are: {defaults}. "
            "That is a small test model: it shows that everything works, and no more."
        )
    print(note, "Name another model with -m.", file=sys.stderr)
    job.set_defaults(defaults.split())


if __name__ == "__main__":
    with CommandJob("cognition", "run") as job:
        if not job.arguments.models:
            choose_model(job)
        job.run_command()
