"""What a run would take, for `--dry-run`. It needs no key, and sends and writes nothing."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from woc_ray.backends import provider
from woc_ray.backends.hosted import tokens
from woc_ray.backends.hosted.prices import BATCH_PRICE_FACTOR, cost, prices_of
from woc_ray.sampling.pace import SHARE_USED
from woc_ray.sampling.quota import charges
from woc_ray.sampling.rows import EXTRACTION_TOKENS
from woc_ray.sampling.session import Session, preview_session
from woc_ray.store.tickets import read_tickets
from woc_ray.study import APIS, Model, Study
from woc_ray.types import GREEDY_INDEX, Image, Row, Usage

_EXTRACTED_TOKENS = 10


def forecast(study: Study, out: str | None) -> dict[str, Any]:
    session, images = preview_session(study, out)
    by_digest = {image.digest: image for image in images.values()}
    awaited = _awaited(session)
    return {
        "folder": session.folder.location,
        "max_cost": session.manifest.study.max_cost,
        "models": [_forecast(model, session, by_digest, awaited) for model in study.models],
    }


def _awaited(session: Session) -> dict[str, set[int]]:
    """For each crowd, the missing indexes that a batch at the provider is already for."""
    awaited: dict[str, set[int]] = defaultdict(set)
    tallies = session.state.tallies
    for ticket in read_tickets(session.folder):
        for item in ticket.awaited():
            wanted = (index for index in item.indexes if index < session.study.n and item.purpose != "extraction")
            awaited[item.crowd_id].update(index for index in wanted if not tallies[item.crowd_id].has(index))
    return awaited


def _forecast(model: Model, session: Session, images: dict[str, Image], awaited: dict[str, set[int]]) -> Row:
    """Tokens, cost and time are for one reply a request: a server that honours `n` needs less of each."""
    crowds, tallies, sizes = session.crowds_of(model.name), session.state.tallies, tokens.PromptSizes(model.name)
    stored = sum(tallies[key].n_stored for key, entry in session.manifest.crowds.items() if entry.model == model.name)
    measured = session.state.totals[model.name]["output_tokens"] / stored if stored else 0
    usual = round(measured) or min(tokens.USUAL_REPLY_TOKENS, max(crowd.max_tokens for crowd in crowds))
    service = provider(model).INFO if model.provider in APIS else None
    replies = fewest = prompts = output = output_at_cap = 0
    against_the_limit = 0.0
    for crowd in crowds:
        request, greedy = crowd.request(images), GREEDY_INDEX in tallies[crowd.id].missing(0)
        samples = tallies[crowd.id].n_missing(crowd.n) - greedy - len(awaited[crowd.id] - {GREEDY_INDEX})
        greedy &= not (service and service.no_greedy) and GREEDY_INDEX not in awaited[crowd.id]
        count = samples + greedy
        replies += count
        fewest += greedy + math.ceil(samples / (service.max_choices if service else 1))
        prompts += count * tokens.guess(request)
        output += count * min(usual, crowd.max_tokens)
        output_at_cap += count * crowd.max_tokens
        against_the_limit += (
            count * charges(request, sizes, bool(service and service.counts_max_tokens), usual)["tokens"]
        )
    requests = replies
    if session.study.extract == "always":  # each reply goes back with its prompt
        requests, fewest, prompts = 2 * replies, fewest + replies, 2 * prompts + output
        output, output_at_cap = output + _EXTRACTED_TOKENS * replies, output_at_cap + EXTRACTION_TOKENS * replies
        against_the_limit += prompts / 2 + output / 2
    prices, usage = prices_of(model) if model.provider in APIS else None, Usage(prompts, output)
    in_batches = session.study.batch and model.provider in APIS
    share = BATCH_PRICE_FACTOR if in_batches else 1
    minutes = [amount / limit for amount, limit in [(requests, model.rpm), (against_the_limit, model.tpm)] if limit]
    return {
        "model": model.name,
        "replies": replies,
        "requests": requests,
        "requests_fewest": fewest,
        "input_tokens": prompts,
        "output_tokens": output,
        "tokens_per_reply": usual,
        "measured": bool(measured),
        "cost": share * cost(prices, usage) if prices else None,
        "cost_at_cap": share * cost(prices, replace(usage, output_tokens=output_at_cap)) if prices else None,
        "seconds": 60 * max(minutes) / SHARE_USED if minutes and not in_batches else None,
        "batch": in_batches,
    }
