"""OpenEvolve on one task. It has no network: its calls leave through a Unix socket, and are counted."""

import argparse
import contextlib
import json
import os
import shutil
import socketserver
import subprocess
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import yaml
from confine import confined
from problems import HERE, PROBLEMS, lay_out

PORT = 8000  # In its own namespace, so always free.
CALL_TIMEOUT_S = 1800


def run_openevolve(args: argparse.Namespace) -> tuple[Path | None, dict[str, Any]]:
    """Returns the best program, if it saved one, and what the run used."""
    problem, folder = PROBLEMS[args.task], args.out / "run"
    lay_out(args.task, folder / "task")
    shutil.copytree(HERE / "guest", folder, dirs_exist_ok=True)
    (folder / "measure.json").write_text(json.dumps(problem._asdict()))
    (folder / "config.yaml").write_text(yaml.safe_dump(_config(args, folder / "task")))
    evaluator = "task/evaluator.py" if (folder / "task/evaluator.py").exists() else "evaluator.py"
    command = [
        "python",
        "bridge.py",
        str(PORT),
        "timeout",
        "--signal=INT",
        "--kill-after=10",
        str(args.seconds),
    ]
    command += [
        "openevolve-run",
        f"task/{problem.program}",
        evaluator,
        "--config=config.yaml",
        "--output=out",
    ]
    used = {"calls": 0, "tokens": 0}
    with _proxy(folder / "model.sock", args.base_url, used) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        subprocess.run(confined(args.python, folder, command))
        server.shutdown()
    saved = list(folder.glob("out/**/best_program.py"))
    return max(saved, key=lambda path: path.stat().st_mtime_ns, default=None), used


def _config(args: argparse.Namespace, task: Path) -> dict[str, Any]:
    if (task / "program.md").exists():
        brief = (task / "program.md").read_text()
    else:
        brief = yaml.safe_load((task / "config.yaml").read_text())["prompt"]["system_message"]
    for name in PROBLEMS[args.task].shown:
        brief += f"\n## {name}\n\n```python\n{(task / name).read_text()}```\n"
    return {
        "max_iterations": args.calls,
        "checkpoint_interval": 1,
        "max_code_length": 50_000,
        "llm": {
            "api_base": f"http://127.0.0.1:{PORT}/v1",
            "api_key": "unused",
            "models": [{"name": args.model}],
            "max_tokens": 16_000,
            "timeout": CALL_TIMEOUT_S,
            "retries": 0,
        },
        "prompt": {"system_message": brief},
        # Its default of five would leave each island about three of 16 calls.
        "database": {"num_islands": 1},
        "evaluator": {"cascade_evaluation": False},
    }


def _proxy(path: Path, base_url: str, used: dict[str, int]) -> socketserver.UnixStreamServer:
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("OPENAI_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = urllib.request.Request(f"{base_url.rstrip('/')}/chat/completions", body, headers)
            try:
                with urllib.request.urlopen(request, timeout=CALL_TIMEOUT_S) as response:
                    status, answer = 200, response.read()
                used["calls"] += 1
                used["tokens"] += json.loads(answer).get("usage", {}).get("total_tokens", 0)
            except urllib.error.HTTPError as error:
                status, answer = error.code, error.read()
            with contextlib.suppress(ConnectionError):  # Its time may have run out.
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(answer)

        def log_message(self, *_: Any) -> None:
            pass

    server = socketserver.ThreadingUnixStreamServer(str(path), Handler)
    server.daemon_threads = True
    return server
