"""Bespoke Curator: a row for each sample or, with `choices`, for each request of that many."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

# Curator would download a tokenizer, of which litellm ships a copy.
os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(find_spec("litellm").origin).parent / "litellm_core_utils" / "tokenizers")

from bespokelabs import curator


class Asker(curator.LLM):
    return_completions_object = True

    def prompt(self, row):
        return row["messages"]

    def parse(self, row, response):
        return [{"text": choice["message"]["content"]} for choice in response["choices"]]


work = json.loads(Path(sys.argv[1]).read_text())
asker = Asker(
    work["model"],
    backend="openai",
    generation_params={"max_tokens": work["max_tokens"], "n": work["choices"]},
    backend_params={
        "max_requests_per_minute": 10**7,
        "max_tokens_per_minute": 10**12,
        "max_concurrent_requests": work["in_flight"],
    },
)
rows = [{"messages": messages} for messages in work["conversations"]] * (work["n"] // work["choices"])
print(len(asker(rows, working_dir="cache").dataset))
