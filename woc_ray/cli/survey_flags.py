from woc_ray.cli.flags import add_survey_flags as add_survey_flags  # TRANSITIONAL
from woc_ray.cli.flags import survey_options as survey_options  # TRANSITIONAL
