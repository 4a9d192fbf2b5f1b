"""The product as a user gets it: from a wheel, started outside the checkout."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_concrete_runs_from_a_built_wheel(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    for name in ("static/idiomorph.min.js", "static/idiomorph.LICENSE", "questions.sql"):
        assert (tmp_path / "site/eventflow/ui" / name).is_file()
    (tmp_path / "home").mkdir()
    program = (
        f"import sys; sys.path.insert(0, {str(tmp_path / 'site')!r}); import eventflow.cli.main as cli; "
        "assert cli.__file__.startswith(sys.path[0]); cli.main()"
    )
    words = ["run", "concrete", "--max-stages", "2", "--cpus", "1", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", program, *words], cwd=tmp_path / "home", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    status = json.loads(done.stdout)
    assert status["stages"] == 2 and max(status["best"]["score"], status["best"]["holdout"]) < 5.5
    assert Path(status["result"]["path"]).is_file()
