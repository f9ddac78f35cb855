"""MARBLES as a Ray job, with the flags of `woc run`:

ray job submit -- python jobs/marbles.py
ray job submit -- python jobs/marbles.py -m vllm:Qwen/Qwen2.5-14B-Instruct -n 10000 --out s3://BUCKET/marbles
"""

from woc_ray.cli.jobs import become_woc_with_defaults

if __name__ == "__main__":
    become_woc_with_defaults(
        ["run", "marbles"],
        on_gpus="-m vllm:Qwen/Qwen2.5-7B-Instruct -n 1000 --engine-arg max_model_len=4096",
        otherwise="-m local:HuggingFaceTB/SmolLM2-135M-Instruct -n 3 --max-tokens 300 --engine-arg device=cpu",
    )
