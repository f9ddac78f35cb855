"""The prompting analysis: the same trials in other words, each wording a named variant."""

from collections.abc import Callable

from woc_ray.experiments.cognition import astronaut, michotte
from woc_ray.experiments.cognition.trial import NUMBER_ONLY, Trial

DEFAULT = "default"
# On the costs and rewards of astronaut 1a: each variant's context and way of answering.
CONDITIONS = {
    f"{context}_{response}": (context, response)
    for response in ("single_number", "step_by_step")
    for context in ("standard", "simplified")
}
# On the Michotte counterfactual. The first three are the study's; the others differ from the first by one character.
QUOTING = ("quoted", "unquoted", "unquoted_no_article")
ONE_CHARACTER: dict[str, Callable[[str], str]] = {
    "last_character_dropped": lambda prompt: prompt[:-1],
    "space_added": lambda prompt: prompt + " ",
}
CHARACTERS = (*QUOTING, *ONE_CHARACTER)
VARIANTS = (DEFAULT, *CONDITIONS, *CHARACTERS)
GROUPS = {"prompting": tuple(CONDITIONS), "characters": CHARACTERS, "all": VARIANTS}

_CONTEXTS = {
    "standard": astronaut.PARTS["a"].context,
    "simplified": (
        "This is a board of squares, and crossing a square takes one step. An astronaut, the small figure in the "
        "middle of the right edge, has walked there along the black line from the middle of the left edge. A square's "
        "color tells its terrain, and some terrains tire this astronaut more than others. A black square may hold a "
        "package: an orange cylinder or a white cube. The astronaut needs neither, and collects one only if it is "
        "worth the effort. The astronaut knew the whole board before setting out. "
    ),
}
_RESPONSES = {
    "single_number": NUMBER_ONLY,
    "step_by_step": "Reason it out one step at a time, and end your reply with one number in square brackets.",
}


def is_asked(trial: Trial, variant: str) -> bool:
    if variant in CONDITIONS:
        return trial.part == "astronaut_1a" and trial.pool is not None
    return variant == DEFAULT or (trial.part, trial.question) == ("michotte", "counterfactual")


def built_in_prompt(trial: Trial, variant: str) -> str:
    """For `DEFAULT`, one of `CONDITIONS` or one of `QUOTING`."""
    if variant in CONDITIONS:
        context, response = CONDITIONS[variant]
        return f"{_CONTEXTS[context]}{astronaut.rating_question(trial.question)} {_RESPONSES[response]}"
    unquoted = michotte.COUNTERFACTUAL.replace('"', "")  # the context keeps its quotation marks
    changed = {"unquoted": unquoted, "unquoted_no_article": unquoted.replace("the following", "following")}
    return michotte.CONTEXT + changed[variant] if variant in changed else trial.prompt
