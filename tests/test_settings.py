import pydantic
import pytest

from woc_ray import InputError, Model, Prices, Question, Study, Variant


@pytest.mark.parametrize("caught", [InputError, pydantic.ValidationError])
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Question(question="a", type="nonsense"), "type: 'nonsense' is not a type of answer"),
        (lambda: Question.model_validate({"question": " "}), "question: the question is empty"),
        (lambda: Question.model_validate_json('{"question": " "}'), "question: the question is empty"),
        (lambda: Model(name="gpt"), "name: 'gpt' needs a prefix"),
        (lambda: Prices(input=-1, output=1), "input: should be greater than or equal to 0"),
        (lambda: Variant(temprature=1), "unknown key 'temprature'. Did you mean 'temperature'?"),
        (lambda: Variant(top_p=1.5), "top_p: should be less than or equal to 1"),
        (lambda: Variant(stop=[""]), "stop #1: "),
        (lambda: Variant(request_args={"n": 3}), "request_args: cannot set 'n'"),
        (lambda: Study(questions=["a"], variants=[{"examples": [{"user": "a"}]}]), "variants #1 examples #1 assistant"),
    ],
)
def test_a_wrong_setting_can_be_caught_as_either_error(build, message, caught):
    with pytest.raises(caught) as raised:
        build()
    assert str(raised.value).startswith(message)
    assert raised.value.errors()
