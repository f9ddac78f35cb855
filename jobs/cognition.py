"""The visual cognition experiments as a Ray job, with the flags of `woc cognition run`:

ray job submit --working-dir . -- python jobs/cognition.py -m vllm:Qwen/Qwen2.5-VL-7B-Instruct -n 1000 --out /data/cog
"""

import os
import sys

if __name__ == "__main__":
    os.execv(sys.executable, [sys.executable, "-m", "woc_ray", "cognition", "run", *sys.argv[1:]])
