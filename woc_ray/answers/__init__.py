"""Reading an answer out of a reply. Internal, but for `numbers.read_number`."""

from woc_ray.answers.forms import answers_off_scale, read_answer, read_extraction
from woc_ray.answers.text import visible
from woc_ray.types import Form

__all__ = ["answers_off_scale", "read_answer", "read_extraction", "reader_version", "visible"]

# Raise one whenever a released reader would read some reply differently: one crowd never mixes two readers.
_OF_PLAIN_NUMBERS = 1
_OF_LABELS_AND_SCALES = 2  # these build on the number reader, so they go up with it


def reader_version(form: Form) -> int:
    """What a crowd records, so that a change to the label readers leaves runs of plain numbers free to resume."""
    return _OF_PLAIN_NUMBERS if form == Form() else _OF_LABELS_AND_SCALES
