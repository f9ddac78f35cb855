"""Notebooks, in a real kernel."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.shared_data import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _no_users_settings(monkeypatch, tmp_path):
    """The kernel is this Python, and reads and writes nothing in the home folder."""
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


def execute(notebook):
    """Return the HTML of each code cell's outputs, and every text that a later update of an output showed."""
    updates = []

    class Client(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            if msg["msg_type"] == "update_display_data":
                updates.append(msg["content"]["data"]["text/plain"])
            return super().process_message(msg, cell, cell_index)

    Client(notebook, kernel_name="python3", timeout=300, startup_timeout=120).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [[each.data["text/html"] for each in cell.outputs if "data" in each] for cell in cells], updates


def test_the_example_notebook(api):
    notebook = nbformat.read(ROOT / "examples" / "tables.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (_, (plan,), (progress, prices), (*both, longer), (run,)), _ = execute(notebook)
    assert ("<table" in plan, "20 replies to draw" in plan) == (True, True)
    assert '<progress value="20" max="20">' in progress
    assert sorted(each.count('<progress value="30" max="30">') for each in both) == [0, 1]
    assert ("104" in prices, "106" in longer, "NaN" in prices + longer, "<table" in run) == (True, True, False, True)
    assert sum(len(call.texts) for call in api.calls if "haircut" in call.prompt or "bread" in call.prompt) == 20


def test_progress_is_live_and_text_stays_text(api):
    api.delay = lambda call: 0.5
    source = """
import woc_ray
model = woc_ray.Model(name="anthropic:x", concurrency=1)
run = woc_ray.ask(woc_ray.Question(id="<b>jar</b>", question="How many?"), model, n=12)
"""
    ((shown,),), updates = execute(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]))
    assert any(f"\n{done}/12 replies" in update for update in updates for done in range(1, 12))
    assert ("12/12 replies" in shown, "&lt;b&gt;jar" in shown, "<b>" in shown) == (True, True, False)
