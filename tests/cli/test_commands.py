import json
import logging
import os
import pty
import re
import signal
import subprocess
import sys
import textwrap
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from tests.fake_api import error
from tests.helpers import draw, sampled, woc
from woc_ray.backends import machine
from woc_ray.cli import main
from woc_ray.cli.tables import histogram


@pytest.fixture
def call(capsys):
    """The command, in this process."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    yield run
    logging.disable(logging.NOTSET)
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_ask_draws_the_answers_and_show_prints_the_same(api, call):
    status, out, _ = call("ask", "How many beans?", "-m", "openai:x", "-n", 200, "--out", "run")
    assert status == 0
    assert all(part in out for part in ("█", "<- median", "200/200", "not where the truth lies"))
    assert call("show", "run")[:2] == (0, out)


def test_the_json_has_the_promised_keys(api, call):
    draw(questions=[{"question": "a", "answer": 62}])
    results = json.loads(call("show", "run", "--json")[1])
    keys = "model question_id variant condition n n_read median mode mean greedy low high answer"
    assert set(keys.split()) <= results["estimates"][0].keys()
    assert [row["method"] for row in results["errors"]] == ["median", "mode", "mean", "greedy"]
    assert {"model", "variant", "condition", "error", "se"} <= results["errors"][0].keys()


@pytest.mark.usefixtures("no_ray")
@pytest.mark.parametrize("command", [["ask", "How many?"], ["run", "q.csv"]])
def test_aggregators_are_added_to_a_run_and_to_a_stored_one(api, call, command):
    Path("q.csv").write_text("question,answer\nHow many?,62\n")
    Path("mine.py").write_text("def top(counts): return max(counts)\ndef bottom(counts): return min(counts)")
    flags = ["--aggregator", "mine.py:top", "--aggregator", "mine.py:bottom", "--json"]
    status, out, _ = call(*command, "-m", "openai:x", "-n", 9, "--out", "run", *flags)
    values = sampled("run").value
    assert status == 0
    assert json.loads(out)["estimates"][0]["aggregates"] == {"top": values.max(), "bottom": values.min()}
    assert call("show", "run", *flags)[1] == out


def test_without_out_the_same_command_resumes_and_another_does_not(api, call):
    for flags in (["-n", 3], ["-n", 5], ["-n", 5, "--max-tokens", 9]):
        assert call("ask", "a", "-m", "anthropic:x", *flags)[0] == 0
    assert (len(os.listdir("runs")), api.count) == (2, 10)


def test_stopping_short_says_why_and_how_to_go_on(api, call):
    api.fault = lambda call: error(401, "Incorrect API key \x1b[2J")
    status, out, err = call("ask", "[bold]a[/x] \x1b]0;x\a", "-m", "openai:x")
    assert status == 1
    assert all(part in err for part in ("Incorrect API key", "Check the API key", "same command again"))
    assert "[bold]a[/x]" in out
    assert "\x1b" not in out + err


def test_a_dry_run_sends_and_writes_nothing(api, call):
    status, out, _ = call("run", "marbles", "-m", "anthropic:claude-sonnet-4-5", "--rpm", 1500, "--dry-run")
    assert (status, api.count, os.listdir()) == (0, 0, [])
    assert all(part in out for part in ("1,500", "about $7.", "0:01:02"))


def test_a_dry_run_tells_of_an_unused_column_and_a_cap_that_is_too_low(call):
    Path("q.csv").write_text("Question,Truth\na,5")
    _, out, err = call("run", "q.csv", "-m", "anthropic:x", "--price", "10,100", "--max-cost", 1, "--dry-run")
    assert "stop unfinished" in out
    assert "the column 'Truth' is only kept as metadata. Did you mean 'answer'?" in err


FILES = {
    "key.yaml": "questions: marbles\nvariants:\n  - temprature: 1",
    "twice.yaml": "questions: marbles\nn: 5\nn: 6",
    "syntax.yaml": "questions: [a",
    "wrong.yaml": "questions: marbles\nmodels: [{name: 'local:x', rpm: 5}]",
    "hot.yaml": "questions: marbles\nmodels: ['anthropic:x']\nvariants: [{temperature: 1.5}]",
    "file.txt": "",
}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run marbles -m vlm:x", "Did you mean 'vllm:'?"),
        ("run marbles -m gpt-4o", "Error: -m: 'gpt-4o' needs a prefix"),
        ("run marbles -m openai:", "name after the colon"),
        ("run marbles -m openai:x -m openai:x", "2 times"),
        ("run marbles -n 0", "at least 1"),
        ("run marbles --seed -1", "Error: --seed: should be"),
        ("run marbles --max-tokens 9999999999", "Error: --max-tokens: should be"),
        ("run marbles -m local:x --engine-arg a=NaN", "Error: --engine-arg: may hold only"),
        ("run marbels", "no file 'marbels'"),
        ("run key.yaml", "unknown key 'temprature'. Did you mean 'temperature'?"),
        ("run twice.yaml", "'n' is there twice"),
        ("run syntax.yaml", "not valid YAML"),
        ("run wrong.yaml", "rpm is for openai: and anthropic: models"),
        ("run hot.yaml", "temperature 1 only"),
        ("run marbles -m local:./nowhere", "neither a folder nor"),
        ("run marbles -m local:x --engine-arg dtyp=half", "Did you mean 'dtype'?"),
        ("run marbles -m local:x --engine-arg dtype", "KEY=VALUE"),
        ("run marbles -m openai:x --engine-arg a=1", "this run has none"),
        ("run marbles -m openai:x --rpm 0", "Error: --rpm: should be"),
        ("run marbles -m openai:x --max-cost 5", "--price"),
        ("run marbles -m openai:x --out file.txt", "not a folder"),
        ("run marbles -m openai:x --out ftp://host/run", "s3:// or gs://"),
        ("run marbles -m openai:x --out s3://key:secret@bucket/run", "come from the environment"),
        ("show s3://", "names no folder in a bucket"),
        ("ask a -m openai:x --image none.png", "Cannot read the image"),
        ("ask a -m openai:x --image file.txt", "not an image"),
        ("ask file.txt -m openai:x", "use `woc run`"),
        ("run marbles -m openai:x --aggregator none.py:top", "none.py"),
        ("ask a -m openai:x --aggregator meen --dry-run", "Did you mean 'mean'?"),
        ("show nowhere", "no run in nowhere"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(api, call, arguments, message):
    for name, content in FILES.items():
        Path(name).write_text(content)
    status, out, err = call(*arguments.split())
    assert (status, out, err.count("\n"), api.count) == (2, "", 1, 0)
    assert message in err
    assert sorted(os.listdir()) == sorted(FILES)


def test_the_version(call):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert call("--version")[:2] == (0, f"woc-ray {project['version']}\n")


def test_an_unknown_model(monkeypatch):
    done = woc("run", "marbles", "-m", "local:nobody/nothing", env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Check the name" in done.stderr


def test_a_model_too_large_for_the_machine(call, small_model, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 200_000_000)
    status, _, err = call("run", "marbles", "-m", f"local:{small_model}", "-n", "1", "--engine-arg", "device=cpu")
    assert status == 2
    assert "weights take 0.3 GB, and there is 0.2 GB" in err


@pytest.mark.parametrize(("installed", "message"), [(None, 'pip install ".[vllm]"'), (True, "needs a GPU")])
def test_vllm_without_vllm_or_a_device(call, monkeypatch, installed, message):
    from woc_ray.backends import vllm

    monkeypatch.setattr(vllm.util, "find_spec", lambda name: installed)
    monkeypatch.setattr(vllm, "runs_without_gpu", lambda: False)
    monkeypatch.setattr(machine, "nvidia_memory", list)
    monkeypatch.setattr(machine, "has_other_accelerator", lambda: False)
    status, _, err = call("run", "marbles", "-m", "vllm:a/b")
    assert (status, message in err, "local:a/b" in err) == (2, True, True)


@pytest.mark.parametrize("arguments", [["--help"], ["show", "run"]])
def test_help_and_show_import_neither_ray_nor_an_engine(api, arguments):
    draw()
    done = woc(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "woc_ray" in imported
    assert not imported & {"ray", "torch", "transformers", "vllm", "openai", "anthropic"}


def test_ask_sends_its_first_request_before_importing_what_can_wait():
    program = """
        import os, sys
        from woc_ray.cli import main
        sys.addaudithook(lambda event, _: event == "socket.connect" and (print(*sys.modules), os._exit(0)))
        main(["ask", "How many?", "-m", "openai:gpt-4o-mini"])
    """
    done = subprocess.run([sys.executable, "-uc", textwrap.dedent(program)], capture_output=True, text=True)
    imported = set(done.stderr.split())
    assert "openai" in imported
    assert not imported & {"ray", "pandas", "scipy", "anthropic", "yaml", "genai_prices", "pyarrow.compute", "PIL"}


def test_progress_is_a_bar_in_a_terminal_and_plain_lines_elsewhere(api):
    command = [sys.executable, "-m", "woc_ray", "ask", "a", "-m", "anthropic:x", "-n", "100", "--rpm", "1200"]
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*command, "--out", "a"], stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(terminal)
        plain, shown = woc(*command[3:], "--out", "b").stderr, b""
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert all(part in shown.decode() for part in ("━", "/s", " left", "medians:"))
    assert "100/100 replies" in plain
    assert "\x1b" not in plain


def test_progress_counts_the_replies_that_await_extraction(api, monkeypatch):
    api.delay = lambda call: 3 * call.is_extraction
    monkeypatch.setenv("TTY_COMPATIBLE", "1")  # so that rich draws its live bar on a pipe
    monkeypatch.setenv("TERM", "xterm")
    shown = woc("ask", "a", "-m", "anthropic:x", "-n", 3, "--extract", "always", "--no-greedy").stderr
    assert "0/3 replies and 3 awaiting extraction" in shown


def test_verbose_lines_go_above_the_live_bar():
    program = """
        import logging
        from woc_ray.api.progress import watching
        from woc_ray.api.execute import verbose_logging
        from woc_ray.sampling.driver import Progress
        with verbose_logging(), watching() as observer:
            observer.progress(Progress(done=1, total=2, crowds=[], sampling=True, steady=True))
            logging.getLogger("woc_ray.driver").debug("scheduled")
            print("a worker's log")
    """
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", textwrap.dedent(program)]
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(terminal)
    os.close(screen)
    erase_the_bar = r"\x1b\[2K"
    assert re.search(rf"{erase_the_bar}[\d:.]+ scheduled\r\n.*1/2 replies", shown)
    assert re.search(rf"{erase_the_bar}a worker's log\r\n.*1/2 replies", shown)


@pytest.mark.parametrize("values", [[5], range(-50, 50), [0] * 90 + list(range(30)), [*range(1, 99), 1e300, -1e300]])
def test_the_histogram_counts_every_answer_once(values):
    from collections import Counter

    lines = histogram(Counter(map(float, values)))
    assert len(lines) <= 12
    assert sum(int(line.rpartition("█")[2].split()[0]) for line in lines) == len(values)
    assert sum("median" in line for line in lines) == 1


@pytest.mark.parametrize(("model", "package", "extra"), [("local:a/b", "torch", "local"), ("vllm:a/b", "vllm", "vllm")])
def test_a_dry_run_warns_of_a_missing_extra(call, monkeypatch, model, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    status, out, err = call("run", "marbles", "-m", model, "--dry-run", "--json")
    assert (status, json.loads(out)["models"][0]["model"]) == (0, model)
    assert f'pip install ".[{extra}]"' in err
    assert call("run", "marbles", "-m", "openai:x", "--dry-run")[2] == ""
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")  # the cluster's workers may have it
    assert call("run", "marbles", "-m", model, "--dry-run")[2] == ""


@pytest.mark.parametrize(("model", "greedy"), [("openai:x", 1), ("anthropic:x", 0)])
def test_progress_counts_only_the_replies_that_are_drawn(api, call, model, greedy):
    for n, opening in [(4, f"Drawing {4 + greedy} replies"), (6, f"the missing 2 of {6 + greedy} replies")]:
        err = call("ask", "a", "-m", model, "-n", n)[2]
        assert opening in err
        assert f"{n + greedy}/{n + greedy} replies" in err
    assert sum(len(sent.texts) for sent in api.calls) == 6 + greedy


@pytest.mark.parametrize("flag", ["--tpm 0", "--replicas 9999999999", "--max-tokens 9999999999", "--engine-arg a=NaN"])
def test_a_flags_error_names_the_flag_and_no_place_in_the_study_file(call, flag):
    Path("s.yaml").write_text("questions: [a]\nmodels: [openai:x, local:y]")
    status, _, err = call("run", "s.yaml", *flag.split(), "--dry-run")
    assert (status, err.split(": ")[:2]) == (2, ["Error", flag.split()[0]])
