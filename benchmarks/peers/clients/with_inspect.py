"""Inspect AI: an epoch for each sample or, with `choices`, for each request of that many."""

import json
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser

work = json.loads(Path(sys.argv[1]).read_text())
dataset = [
    Sample(input=[ChatMessageSystem(content=system["content"]), ChatMessageUser(content=user["content"])])
    for system, user in work["conversations"]
]
(log,) = inspect_ai.eval(
    inspect_ai.Task(dataset=dataset, epochs=work["n"] // work["choices"]),
    model=f"openai-api/openai/{work['model']}",
    max_tokens=work["max_tokens"],
    num_choices=work["choices"] if work["choices"] > 1 else None,
    max_connections=work["in_flight"],
    display="none",
    log_dir="logs",
)
print(sum(len(sample.output.choices) for sample in log.samples))
