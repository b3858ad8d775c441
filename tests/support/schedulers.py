"""Finds the command in a scheduler's manifest, and fills it in as that scheduler would."""

import ast
import re
import socket
import subprocess

import yaml


def arguments_in(block):
    """Return the arguments of the one `dynaferry` command in a block of the manual."""
    read = {"crontab": _from_crontab, "yaml": _from_yaml, "py": _from_dag}[block.language]
    program, *arguments = read(block.text)
    assert program == "dynaferry"
    return arguments


def _from_crontab(text):
    line = text.splitlines()[-1].split(maxsplit=5)[5]
    assert "%" not in line, "cron ends the command there"
    return _expanded_by_shell(line)


def _from_yaml(text):
    manifest = yaml.safe_load(text)
    if "jobs" in manifest:
        (job,) = manifest["jobs"].values()
        (line,) = (step["run"] for step in job["steps"] if "run" in step)
        return _expanded_by_shell(line)
    (container,) = manifest["spec"]["template"]["spec"]["containers"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        values = {"POD_IP": "127.0.0.1", "METRICS_PORT": str(free.getsockname()[1])}
    declared = {one["name"]: values[one["name"]] for one in container.get("env", ())}
    return [
        re.sub(r"\$\((\w+)\)", lambda at: declared[at[1]], word) for word in container["command"]
    ]


def _from_dag(text):
    keywords = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.keyword))
    (line,) = (keyword.value.value for keyword in keywords if keyword.arg == "bash_command")
    values = {"ds": "2027-01-01", "run_id": "scheduled__2027-01-01T00:00:00+00:00"}
    return _expanded_by_shell(re.sub(r"{{ (\w+) }}", lambda at: values[at[1]], line))


def _expanded_by_shell(line):
    script = f"GITHUB_RUN_ID=17; printf '%s\\n' {line.removeprefix('exec ')}"
    return subprocess.check_output(["sh", "-c", script], text=True).splitlines()
