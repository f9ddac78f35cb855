"""Runs a page's examples from top to bottom, in the current folder."""

import ast
import io
import re
import runpy
import shlex
import subprocess
import sys
from argparse import ArgumentParser
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

from tests.cli.scripts import run_script
from tests.docs import exemptions
from tests.docs.checks import check_output, require_extras, require_module
from tests.docs.example_files import create_if_missing
from tests.docs.pages import commands
from tests.shared_data import ROOT
from woc_ray import Job
from woc_ray.backends import local
from woc_ray.cli import main
from woc_ray.cli.commands import parser
from woc_ray.study import Model

_ASSIGNMENT = re.compile(r"[A-Z_]+=")
_LOOKS_LIKE_A_COMMAND = re.compile(r"^\W*(woc |python3? |pip |uv |ray |import )", re.MULTILINE)


class ExampleRunner:
    def __init__(self, api, monkeypatch, *, has_cognition_data):
        self._api, self._monkeypatch, self._has_cognition_data = api, monkeypatch, has_cognition_data
        self._names, self._unused_files = {}, set()
        self.lacked_data = False

    def follow(self, blocks):
        handlers = {"sh": self._shell, "python": self._python, "": self._output}
        handlers |= dict.fromkeys(("yaml", "csv", "json"), self._save)
        for block in blocks:
            with _noting(f"The example is at {block.place}."):
                assert block.language in handlers, f"the tests cannot follow a block of {block.language}"
                handlers[block.language](block)
        assert not self._unused_files, f"no command reads {self._unused_files}"

    def _filled_in(self, text):
        for placeholder, value in exemptions.PLACEHOLDERS.items():
            text = text.replace(placeholder, value.format(api=self._api.url))
        return text

    def _output(self, block):
        assert not _LOOKS_LIKE_A_COMMAND.search(block.text), "mark the block as sh or python, so that it is run"

    def _save(self, block):
        name = "".join(block.named_before[-1:])
        assert name.endswith(f".{block.language}"), "end the paragraph above with the file's name"
        Path(name).write_text(self._filled_in(block.text), encoding="utf-8")
        self._unused_files = {file for file in self._unused_files if file not in block.text} | {name}
        for picture in re.findall(r"\w+\.(?:jpg|heic)\b", block.text):
            create_if_missing(picture)

    def _python(self, block):
        """Run the block. An expression that has a literal for its comment must be equal to it."""
        if re.fullmatch(r"\w+\.py", name := "".join(block.named_before[-1:])):  # a file for a later example to name
            Path(name).write_text(self._filled_in(block.text), encoding="utf-8")
        source = self._filled_in(block.text)
        for statement in ast.parse(source).body:
            if not isinstance(statement, ast.Expr):
                exec(ast.unparse(statement), self._names)
                continue
            value = eval(ast.unparse(statement), self._names)
            try:
                shown = ast.literal_eval(source.splitlines()[statement.end_lineno - 1].partition("  # ")[2])
            except (SyntaxError, ValueError):
                continue
            assert value == shown, f"{ast.unparse(statement)} is {value!r}"

    def _shell(self, block):
        syntax = subprocess.run(["bash", "-n"], input=block.text, capture_output=True, text=True)
        assert syntax.returncode == 0, syntax.stderr
        for words in commands(self._filled_in(block.text)):
            with _noting(f"The command is: {shlex.join(words)}"):
                self._run_command(words)

    def _run_command(self, words):
        while words and (words[0] == "export" or _ASSIGNMENT.match(words[0])):
            if (setting := words.pop(0)) != "export":
                self._monkeypatch.setenv(*setting.split("=", 1))
        if not words:
            return
        words[0] = words[0].rpartition("/bin/")[2]
        self._unused_files -= {word.partition(":")[0] for word in words}  # a word may be FILE.py:NAME
        if exemption := exemptions.exemption_of(words):
            getattr(self, exemption.check)(words)
        else:
            assert words[0] == "woc", "the tests cannot run this: teach them to, or list it in exemptions.py"
            self._woc(words[1:])

    def _woc(self, words):
        if "--help" in words:
            status, out, _ = _call(words)
            assert (status, out.startswith("usage: woc")) == (0, True)
            return
        arguments = _parsed(words)
        if not self._has_cognition_data and (words[0] == "cognition" or (words[0] == "report" and self.lacked_data)):
            self.lacked_data = True
            return
        for word in words:
            create_if_missing(word)
        count = self._api.count
        status, out, err = _call(_scaled_down(words, arguments))
        assert status == 0, err
        check_output(words[0], arguments, out)
        assert not getattr(arguments, "dry_run", False) or self._api.count == count

    def run_the_job_here(self, words):
        """Run the script as written with --dry-run, and then with the fake API in place of its model."""
        script, *flags = words[words.index("--") + 2 :]
        if script == "jobs/cognition.py":
            if not self._has_cognition_data:
                self.lacked_data = True
                return
            flags = [exemptions.EXPERIMENT, *flags, "--images", str(exemptions.MAX_IMAGES)]
        for word in flags:
            create_if_missing(word)
        for arguments, expected in [
            ([*flags, "--dry-run"], "Nothing was sent"),
            ([*_on_the_fake_api(flags), "-n", "1"], exemptions.API_MODEL),
        ]:
            with mock.patch.object(Job, "has_gpus", return_value=False):
                status, out, err = _call(arguments, partial(run_script, ROOT / script))
            assert status == 0, err
            assert expected in out

    def run_on_the_fake_api(self, words):
        """A dry run as written, and then a run with the fake API in place of the engine."""
        arguments = _parsed(words[1:])
        self._woc([*words[1:], "--dry-run"])
        for name in arguments.models or ():
            if name.startswith("local:"):
                local._check_arguments(Model(name=name, engine_args=dict(arguments.engine_args or ())))
        self._woc(_on_the_fake_api(words[1:]))

    def parse_the_flags(self, words):
        def parse_and_stop(parser):
            assert parser.parse_known_args(words[2:])[1] == [], "the script has no such flag"
            raise _Parsed

        script = ROOT / words[1]
        with (
            mock.patch.object(ArgumentParser, "parse_args", parse_and_stop),
            mock.patch.object(sys, "path", [str(script.parent), *sys.path]),
            pytest.raises(_Parsed),
        ):
            runpy.run_path(str(script), run_name="__main__")

    def check_the_module(self, words):
        require_module(words[2] if words[1] == "-m" else words[1].removesuffix(".py"))

    def check_the_extras(self, words):
        require_extras(" ".join(words))

    def check_the_paths(self, words):
        for word in words:
            if re.fullmatch(r"(cluster|tests)/\S*|\S+\.yaml", word):
                assert (ROOT / word).exists(), f"there is no {word}"

    def check_nothing(self, words):
        """Do nothing: the syntax of its block has been checked."""


class _Parsed(BaseException):
    pass


@contextmanager
def _noting(note):
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def _parsed(words):
    with redirect_stderr(io.StringIO()) as err:
        try:
            return parser().parse_args(words)
        except SystemExit:
            raise AssertionError(err.getvalue()) from None


def _scaled_down(words, arguments):
    if hasattr(arguments, "experiments"):
        chosen = [] if arguments.experiments or arguments.variants else [exemptions.EXPERIMENT]
        return [*words[:2], *chosen, *words[2:], "-n", "1", "--images", str(exemptions.MAX_IMAGES)]
    if hasattr(arguments, "n") and not arguments.dry_run:
        return [*words, "-n", str(min(arguments.n or exemptions.MAX_SAMPLES, exemptions.MAX_SAMPLES))]
    return words


def _on_the_fake_api(words):
    """Replace the flags that choose and set up a self-hosted model by an API model."""
    for_the_engine = {at for at, word in enumerate(words) if word in ("-m", "--engine-arg", "--replicas")}
    return [*(word for at, word in enumerate(words) if not {at, at - 1} & for_the_engine), "-m", exemptions.API_MODEL]


def _call(words, program=main):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = program(words)
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()
