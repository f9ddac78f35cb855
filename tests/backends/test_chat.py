from types import SimpleNamespace

import pytest
from jinja2 import Template

from woc_ray.backends.chat import chat_text

PARTS = "{% for part in messages[-1].content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}"


def template_of(source):
    return SimpleNamespace(apply_chat_template=lambda chat, **_: Template(source).render(messages=chat))


def test_a_text_template_that_needs_a_system_message_gets_plain_text():
    template = template_of("{{ messages[0].content }}|{{ messages[1].content }}")
    assert chat_text(template, "Be brief.", "How many?") == "Be brief.|How many?"


@pytest.mark.parametrize("system", ["{{ messages[0].content | trim }}", "{{ messages[0].content[0].text }}"])
def test_a_system_message_is_given_in_the_form_that_the_template_reads(system):
    text = chat_text(template_of(f"{system}|{PARTS}"), "Be brief.", "How many?", 2, in_parts=True)
    assert text == "Be brief.|<image><image>How many?"


def test_a_template_of_parts_alone_and_no_system_role_loses_no_text():
    template = template_of(PARTS.replace("else '<image>'", "else ''"))
    assert chat_text(template, "Be brief.", "How many?") == "Be brief.\n\nHow many?"
