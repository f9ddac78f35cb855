from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import Notes, assert_every_index_once, sampled
from woc_ray.api.compose import compose
from woc_ray.api.execute import execute
from woc_ray.errors import InputError
from woc_ray.experiments import marbles

IDS = [question.id for question in marbles.questions()]


def put(*names):
    for number, name in enumerate(names):
        (path := Path("photos", name)).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number).save(path, "PNG")


def found(source="marbles"):
    questions = compose(source, "openai:x", photos="photos").questions
    return {q.id: [path.relative_to("photos").as_posix() for path in q.images] for q in questions if q.images}


def test_names_are_matched_forgivingly_and_ordered_naturally():
    expected = {
        "marbles-cup": ["marbles-cup.jpg", "Marbles_Cup 2.JPG", "marbles-cup-10.HEIC"],
        "mms-shot-glass": ["M&Ms shot glass/IMG_0009.jpeg", "M&Ms shot glass/IMG_0010.jpeg"],
        "quarters-altoids": ["quarters/altoids/side.png", "quarters/altoids/top.png"],
        "quarters-card-box": ["monday/quarters-cardbox.jpg"],
    }
    put(*(name for names in expected.values() for name in reversed(names)))
    put(".DS_Store", "._marbles-cup.jpg", "__MACOSX/x.jpg", "Thumbs.db", "marbles-cup.AAE", "notes.txt")
    with pytest.warns(UserWarning, match="photograph") as caught:
        assert found() == expected
    left_out, missing = (str(warning.message) for warning in caught)
    assert left_out.endswith("left out: notes.txt.")
    assert "no photograph for 11 of the 15 questions: marbles-shot-glass, " in missing


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "Cannot read the folder of photographs photos: No such file"),
        ([".hidden.jpg", "notes.txt"], "holds no photographs"),
        (["marbles-cup.jpg", "IMG_1.jpg"], "IMG_1.jpg belongs to no question"),
        (["marble-cup-1.jpg"], "Did you mean 'marbles-cup'"),
        (["marbles-cup/mms-cup.jpg"], "after both marbles-cup and mms-cup"),
    ],
)
def test_a_folder_that_cannot_be_matched_is_refused(names, message):
    put(*names)
    with pytest.raises(InputError, match=message):
        found()


def test_photos_go_with_the_marbles_questions_only():
    put(*(f"{question}.jpg" for question in IDS))
    Path("study.yaml").write_text("questions: marbles")
    assert list(found("study.yaml")) == IDS
    Path("own.csv").write_text("question\nHow many beans?")
    with pytest.raises(InputError, match="--photos is for marbles"):
        found("own.csv")


def test_photos_add_only_the_multimodal_crowds_to_a_verbal_run(api):
    def run(**options):
        api.calls.clear()
        assert execute(compose("marbles", "openai:x", n=3, **options), "run", Notes(), use_ray=False).reasons == []
        contents = [call.body["messages"][-1]["content"] for call in api.calls]
        return {0 if isinstance(content, str) else len(content) - 1 for content in contents}

    put(*(f"{question}/{view}.jpg" for question in IDS for view in ("top", "tilted", "side", "one")))
    assert run() == {0}
    verbal = sampled()
    assert run(photos="photos") == {4}
    assert run(photos="photos") == run() == set()
    assert_every_index_once("run", 3, crowds=30)
    assert sorted(sampled().query("condition == 'verbal'").text) == sorted(verbal.text)
