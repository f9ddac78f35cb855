"""The visual cognition experiments as a Ray job, with the flags of `woc cognition run`:

ray job submit -- python jobs/cognition.py
ray job submit -- python jobs/cognition.py towers -m openai:gpt-4o -n 100 --out s3://BUCKET/cognition
"""

from woc_ray.cli.jobs import become_woc_with_defaults

if __name__ == "__main__":
    become_woc_with_defaults(
        ["cognition", "run"],
        on_gpus="-m vllm:Qwen/Qwen2.5-VL-7B-Instruct -n 1000 --engine-arg max_model_len=8192",
        otherwise="-m local:HuggingFaceTB/SmolVLM-256M-Instruct --images 2 -n 3 --max-tokens 24 "
        '--engine-arg mm_processor_kwargs={"do_image_splitting":false}',
    )
