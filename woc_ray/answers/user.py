"""A user's own parser as an answer type."""

from woc_ray.answers.base import AnswerType


class StoredType(AnswerType):
    """A user's type as a stored run names it. It has no code, so it cannot parse."""

    available = False
