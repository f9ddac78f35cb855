"""A study file as a Ray job, with the flags of `woc run`. With none, MARBLES on the paper's open models:

ray job submit -- python jobs/sweep.py
ray job submit -- python jobs/sweep.py my-study.yaml -n 10000 --out s3://BUCKET/sweep
"""

import sys
from pathlib import Path

from woc_ray.cli.jobs import become_woc

if __name__ == "__main__":
    given = sys.argv[1:]
    has_study = any(word.lower().endswith((".yaml", ".yml")) for word in given) or (given and given[0][:1] != "-")
    become_woc("run", *([] if has_study else [str(Path(__file__).with_name("open-models.yaml"))]), *given)
