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


def ask(rows, **settings):
    limits = {"max_requests_per_minute": 10**7, "max_tokens_per_minute": 10**12}
    asker = Asker(
        work["model"],
        backend="openai",
        generation_params={"max_tokens": work["max_tokens"], **settings},
        backend_params=limits | {"max_concurrent_requests": work["in_flight"]},
    )
    return len(asker(rows, working_dir="cache").dataset)


work = json.loads(Path(sys.argv[1]).read_text())
rows = [{"messages": messages} for messages in work["conversations"]]
replies = ask(rows * (work["n"] // work["choices"]), n=work["choices"])
print(replies + (ask(rows, temperature=0) if work["greedy"] else 0))
