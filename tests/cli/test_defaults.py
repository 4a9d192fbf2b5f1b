import json
import os
import re
from pathlib import Path

import pytest

from eventflow.cli.defaults import ALLOWED, REFUSED, options_by_key
from eventflow.cli.main import main
from tests.endpoint import Scripted
from tests.harness import answer, cli, playing, state_of, with_model

MANUAL = (Path(__file__).parents[2] / "docs" / "many-runs.md").read_text("utf-8")
UNSAFE = [key for keys in REFUSED.values() for key in keys]


def write(*lines):
    Path("eventflow.toml").write_text("\n".join(["[run]", *lines, ""]))


@pytest.fixture
def options_of(monkeypatch):
    """The options that `run` would start with."""

    def start(plugins, source, out, options, guidance, **_):
        raise LookupError(options, guidance)

    def run(*flags):
        with pytest.raises(LookupError) as started:
            cli("run", "concrete", *flags)
        options, run.guidance = started.value.args
        return options

    monkeypatch.setattr("eventflow.runtime.runs.start", start)
    return run


def test_every_option_of_run_is_either_allowed_or_refused():
    options = options_by_key(main.commands["run"])
    unclassified = [key for key in options if (key in ALLOWED) == (key in UNSAFE)]
    assert unclassified == [], "decide whether a cloned repository may set it, in eventflow/cli/defaults.py"


def test_the_manual_lists_the_same_keys():
    tables = re.findall(r"(?:^\|.*\n)+", MANUAL.partition("## eventflow.toml")[2], re.M)
    allowed, refused = (set(re.findall(r"`(\w+)`", table)) for table in tables)
    assert allowed - {"solo", "lab"} == set(ALLOWED)
    assert refused - {"team"} == set(UNSAFE)


def test_a_flag_wins_over_a_variable_and_a_variable_over_the_file(options_of, monkeypatch):
    write("max_calls = 1", "max_stages = 1", "patience = 1", 'drop = ["a", "b"]', "no_baseline = true")
    monkeypatch.setenv("EVENTFLOW_MAX_CALLS", "2")
    monkeypatch.setenv("EVENTFLOW_MAX_STAGES", "2")
    monkeypatch.setenv("EVENTFLOW_NO_BASELINE", "0")
    options = options_of("--max-calls", 3, "--drop", "c")
    assert (options.max_calls, options.max_stages, options.patience) == (3, 2, 1)
    assert options.table.drop == ("c",)
    assert options.baseline


def test_the_file_gives_what_the_same_flags_give(options_of):
    typed = options_of(
        *("--time=1h30m", "--max-cost=2.5", "--price=1,2.5", "--gpus=0,1", "--memory=2G", "--seed=0"),
        *("--role-model=lead=big", "--team=lab", "--no-baseline", "--minimize", "--protect=tests/"),
        *("--missing=-200", "--missing=n/a", "--positive=1", "--stop-at-score=-1e-3"),
    )
    write(
        *(
            'time = "1h30m"',
            "max_cost = 2.5",
            "price = [1, 2.5]",
            "gpus = [0, 1]",
            'memory = "2G"',
            "seed = 0",
        ),
        *('role_model = { lead = "big" }', 'team = "lab"', "no_baseline = true", "minimize = true"),
        *('protect = "tests/"', 'missing = [-200, "n/a"]', "positive = 1", "stop_at_score = -1e-3"),
        *("maximize = false", 'message = "Trees first."'),
    )
    assert options_of() == typed
    assert options_of.guidance == ("Trees first.",)


def test_the_manuals_example_works_as_windows_saves_it(options_of):
    (example,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.S)
    Path("eventflow.toml").write_text(example, encoding="utf-8-sig", newline="\r\n")
    assert options_of().repository.protect == ("tests/", "bench.py")


def test_a_flag_outdates_what_went_with_the_files_value(options_of):
    write('model = "small"', "price = [1, 2]", "context = 8000", "minimize = true")
    assert options_of("--model", "small").price == (1, 2)
    options = options_of("--model", "large", "--maximize")
    assert (options.price, options.context, options.repository.direction) == (None, None, "maximize")


@pytest.mark.parametrize("key", UNSAFE)
def test_an_option_that_could_do_harm_is_refused(key):
    write(f'{key} = "touch harmed"')
    error = cli("run", "concrete", code=2).stderr
    assert f"eventflow.toml: `{key}` is not allowed" in error
    assert f"give --{key.replace('_', '-')}" in error
    assert os.listdir() == ["eventflow.toml"]


@pytest.mark.parametrize("command", [("doctor",), ("suite", "concrete", "--out", "suite")])
def test_other_commands_refuse_it_too(command):
    write('command = "touch harmed"')
    assert "`command` is not allowed" in cli(*command, code=2).stderr
    assert "Usage" in cli(*command, "--help").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'[run]\nteam = "./team"', "`team` can only be solo or lab"),
        (b'[run]\nBase-URL = "x"', "`Base-URL` is not allowed"),
        (b"[run]\nmax-cost = 5", "Did you mean `max_cost`?"),
        (b"[run]\nzzz = 5", "The keys are seed, "),
        (b"[run]\ntime = 30", "`time`: '30' is not a duration"),
        (b"[run]\nworkers = 0", "`workers`: 0 is too small"),
        (b"[run]\nworkers = [1, 2]", "`workers`: write one number"),
        (b"[run]\npositive = true", "`positive`: write one number, or one text in quotes"),
        (b'[run]\nno_baseline = "no"', "`no_baseline`: write true or false"),
        (b"[run]\ntime = 8h", "not valid TOML"),
        (b'time = "8h"', "`time` is out of place"),
        (b'[[run]]\ntime = "8h"', "`run` is out of place"),
        ("[run]".encode("utf-16"), "Save it as UTF-8"),
        pytest.param(b"a = " + b"[" * 5000, "nested too deeply", id="deep"),
        pytest.param(b"#" * 70_000, "at most 64 KiB", id="large"),
    ],
)
def test_a_fault_is_named_even_if_a_flag_overrides_it(text, message):
    Path("eventflow.toml").write_bytes(text)
    error = cli("run", "concrete", "--time=1m", "--workers=1", "--team=solo", code=2).stderr
    assert error.startswith("Error: eventflow.toml: ") and message in error


def test_a_pipe_in_its_place_is_not_opened():
    os.mkfifo("eventflow.toml")
    assert "not a text file" in cli("run", "concrete", code=2).stderr


def test_a_run_says_what_it_took_and_a_resume_keeps_its_own(toy, out):
    write("max_stages = 1", "max_calls = 9")
    with Scripted(playing([answer(3), answer(2)])) as server:
        started = cli("run", toy, "--out", out, *with_model(server), "--max-calls", 5, "--json")
        assert "From eventflow.toml: --max-stages 1\n" in started.stderr
        assert json.loads(started.stdout)["stop_reason"] == "stages"
        cli("resume", out, "--max-stages", 2)
    assert (state_of(out).options.max_calls, len(state_of(out).stages)) == (5, 2)
