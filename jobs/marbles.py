"""MARBLES as a Ray job, with the flags of `woc run`:

ray job submit --working-dir . -- python jobs/marbles.py -m vllm:Qwen/Qwen2.5-7B-Instruct -n 1000 --out /data/marbles
"""

import os
import sys

if __name__ == "__main__":
    os.execv(sys.executable, [sys.executable, "-m", "woc_ray", "run", "marbles", *sys.argv[1:]])
