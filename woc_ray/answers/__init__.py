"""Reading an answer out of a reply. Internal, but for `read_number`."""

from woc_ray.answers.forms import answers_off_scale, read_answer, read_extraction
from woc_ray.answers.numbers import read_number
from woc_ray.answers.text import visible

__all__ = ["answers_off_scale", "read_answer", "read_extraction", "read_number", "visible"]

# Raise this whenever a released reader would read some reply differently: one crowd never mixes two readers.
READER_VERSION = 1
