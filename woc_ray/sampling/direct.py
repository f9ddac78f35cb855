"""A `direct` variant, which asks for the number alone: what each model is sent."""

from woc_ray.answers.quantities import SCALES
from woc_ray.study import ENGINES, BaseStudy, Model, Question, Variant

_FOR_EVERY_MODEL = {"system": "Give your best estimate, as one number."}
# The reply ends with its first sentence, or sooner: see `early_end`.
_BEGUN_REPLY = {"reply_start": "My best estimate is ", "stop": ("\n", ". "), "thinking": False}
# An engine sets memory aside for each reply's cap, so the study's usual one would leave room for few replies at once.
_SENTENCE_TOKENS = 64

_SCALE_WORD = "|".join(SCALES)
_GOES_ON = (  # words after which the amount or its unit may not be complete yet
    rf"(?:{_SCALE_WORD}|about|around|roughly|approx|times|plus|minus|divided|multiplied|through|each|every|below|"
    "less|more|most|least|square|cubic|metric|degrees)"
)
_AMOUNT = rf"\d[\d,.]*(?:(?:-| - | to )\d[\d,.]*)?(?: (?:{_SCALE_WORD}))*"
_NOUN = rf" (?!{_GOES_ON})(?:[a-z][a-z&]{{3,}}|us)"
_NEUTRAL_WORD = rf"[ -](?:(?:to|in|for) )?(?!{_GOES_ON})(?:[a-z&]{{4}}|(?:can|are|fit|the|an?|u)\b)"
_REMARK = r"(?:[,;:] | \(| ?[-\u2013\u2014]+ )(?:as|because|since|assuming|depending|if|but|however|I|the|there)\b"
# "72 marbles" in "72 marbles would fit" and in "72 marbles, since each is small", and "72" in "72, but I may be wrong".
_COMPLETE_AMOUNT = rf"(?i)^ ?{_AMOUNT}(?:{_NOUN}(?={_NEUTRAL_WORD})|(?:{_NOUN})?(?={_REMARK}))"
EARLY_END_VERSION = 2  # raise this if the pattern would end some reply elsewhere


def adapted_to(model: Model, variant: Variant, study: BaseStudy) -> Variant:
    """Return a variant as this model gets it. A direct one is filled in, apart from the settings that it changes."""
    if not variant.direct:
        return variant
    settings: dict[str, object] = {**_FOR_EVERY_MODEL}
    if _can_continue_a_reply(model) and not variant.thinking:
        settings |= _BEGUN_REPLY
        if study.max_tokens == BaseStudy.model_fields["max_tokens"].default:
            settings["max_tokens"] = _SENTENCE_TOKENS
    return variant.model_copy(update=settings | variant.model_dump(include=set(settings), exclude_defaults=True))


def early_end(model: Model, question: Question, variant: Variant) -> str:
    """Return the pattern after which a direct reply ends before its sentence does, or "" if it needs the sentence.

    The rest of a sentence is most of its tokens, and samples can share little of it. Only the local engine stops at a
    pattern. A question with a unit or a scale keeps the sentence, for "dollars a year" or "stars out of 5".
    """
    if not (model.provider == "local" and variant.direct and variant.stop == _BEGUN_REPLY["stop"]):
        return ""
    return _COMPLETE_AMOUNT if question.answer_type.takes_unit and not (question.unit or question.scale) else ""


def _can_continue_a_reply(model: Model) -> bool:
    """A `base_url` alone is not enough, since most hosted services refuse or ignore a begun reply."""
    return model.provider in ENGINES or (model.provider == "openai" and model.self_hosted is True)
