"""From a study to its crowds, each with the fingerprint of its distribution."""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path

from woc_ray.answers import reader_version
from woc_ray.backends import provider
from woc_ray.inputs.images import load_image
from woc_ray.store.manifest import READER, CrowdEntry
from woc_ray.study import Question, Study, prompt_for
from woc_ray.types import NUMERIC_TYPES, Crowd, Form, Image, digest

_SEED_RANGE = 1 << 30  # with any index added, a seed still fits the signed 32 bits of llama.cpp


def images_of(study: Study) -> dict[Path, Image]:
    return {path: load_image(path) for path in {path for question in study.questions for path in question.images}}


def crowds_of(study: Study, seed: int, images: Mapping[Path, Image]) -> Iterator[tuple[Crowd, CrowdEntry]]:
    for model in study.models:
        of_the_model = provider(model).fingerprint(model)
        for (question, shown), variant in product(_conditions(study, images), study.variants):
            if (prompt := prompt_for(question, variant)) is None:
                continue
            condition = "multimodal" if shown else "verbal"
            crowd_id = digest(model.name, question.id, variant.name, condition)[:16]
            crowd = Crowd(
                id=crowd_id,
                model=model.name,
                question_id=question.id,
                variant=variant.name,
                condition=condition,
                system=variant.system,
                prompt=prompt.replace("{question}", question.question),
                images=shown,
                temperature=variant.temperature,
                max_tokens=model.max_tokens or variant.max_tokens or study.max_tokens,
                extract=study.extract,
                first_seed=1 + int(digest(seed, crowd_id), 16) % _SEED_RANGE,  # the greedy index is -1
                n=study.n,
                form=question.form,
            )
            fingerprint = {
                "question text": question.question,
                "system prompt": variant.system,
                "prompt": prompt,
                "images": list(shown),
                "temperature": crowd.temperature,
                "token cap": crowd.max_tokens,
                "extraction mode": crowd.extract,
                READER: reader_version(question.form),
                **_of_the_form(question.form),
                **of_the_model,
            }
            yield (
                crowd,
                CrowdEntry(
                    model=model.name,
                    question_id=question.id,
                    variant=variant.name,
                    condition=condition,
                    n=study.n,
                    until=study.until if question.type in NUMERIC_TYPES else None,
                    fingerprint=fingerprint,
                    wording=variant.wording,
                ),
            )


def _of_the_form(form: Form) -> dict[str, object]:
    """Nothing for a plain number, whose fingerprint is older than the other types."""
    if form == Form():
        return {}
    return {"answer type": form.type, "choices": list(form.choices), "scale": form.scale and list(form.scale)}


def _conditions(study: Study, images: Mapping[Path, Image]) -> Iterator[tuple[Question, tuple[str, ...]]]:
    """Each question with the digests of the images that it is shown with."""
    for question in study.questions:
        if question.images and study.both_conditions:
            yield question, ()
        yield question, tuple(images[path].digest for path in question.images)
