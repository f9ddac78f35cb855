from pathlib import Path

import pytest

from woc_ray import InputError
from woc_ray.inputs.text import read_text

PATH = Path("a.txt")
WESTERN = ["é", "€", "¼ or ¾?", "£5 or ¥500?", "3 × 4 ÷ 2?", "What’s “½ cup” – in m² at 20 °C?", "M&M’s® or Smarties™…"]
WESTERN += ["Größe?", "¿Cuántos años?", "Combien d’œufs à Noël ?", "São João: maçãs?", "Þórður á Íslandi?", "É É É"]
OTHERS = [
    "一个杯子能装多少颗弹珠？",
    "Сколько шариков?",
    "🍬🍬🍬",
    "∑∫√≤≥≠∞?",
    "كم عدد الكرات؟",
    "Ã©",
    "# coding: latin-1 é",
]
LAYOUTS = ["{}", "question\n{}\n", '[{{"question": "{}"}}]', "How many beans?;5\n" * 500 + "{};6\n"]


def read(text, encoding):
    PATH.write_bytes(text.encode(encoding))
    return read_text(PATH)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_exactly_however_short(encoding):
    texts = ["", *(layout.format(sample) for layout in LAYOUTS for sample in WESTERN + OTHERS)]
    assert [read(text, encoding) for text in texts] == texts


def test_big_endian_utf_16():
    assert read("\ufeffCrème?\r\n", "utf-16-be") == "Crème?\n"


@pytest.mark.parametrize("sample", WESTERN)
def test_windows_1252_is_read_exactly_and_named(sample):
    for layout in LAYOUTS:
        with pytest.warns(UserWarning, match="read as cp1252"):
            assert read(layout.format(sample), "cp1252") == layout.format(sample)


def test_another_code_page_is_refused_or_shown_as_it_reads():
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read("コップにビー玉は何個入りますか？", "cp932")
    with pytest.warns(UserWarning, match="as in 'Ñêîëüêî.'. If that is wrong, save it as UTF-8"):
        read("Сколько?", "cp1251")


@pytest.mark.parametrize("name", ["missing.txt", "."])
def test_a_file_that_cannot_be_opened_is_named(name):
    with pytest.raises(InputError, match=f"Cannot read {name}"):
        read_text(Path(name))
