"""The package as a stranger gets it, and its demo."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from dynaferry.base.errors import DynaferryError
from dynaferry.cli.demo import installation
from dynaferry.cli.help_texts import EPILOG
from support.command import write
from support.db import Db, Table, item
from support.servers import ROOT

UV = str(Path(sys.executable).with_name("uv"))
README = (ROOT / "README.md").read_text()
README_EXTRA = re.search(r"pip install '\.\[(.*?)\]'", README)[1]


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def install(origin, requirement):
    """Installs a copy of the project in the folder `env`, and returns its command."""
    shutil.copytree(ROOT / "src", "project/src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "project")
    if origin == "wheel":
        run(UV, "build", "--wheel", "--python", sys.executable, "project")
        url = next(Path("project/dist").glob("*.whl")).resolve().as_uri()
    else:
        for words in ("init", "add .", "-c user.name=a -c user.email=a@example.com commit -m a"):
            run("git", "-C", "project", *words.split())
        url = f"git+{Path('project').resolve().as_uri()}"
    run(UV, "venv", "--python", sys.executable, "env")
    pins = ROOT / "constraints.txt"
    run(UV, "pip", "install", "--python", "env", "-c", pins, f"{requirement} @ {url}")
    shutil.rmtree("project")
    return Path("env/bin/dynaferry").resolve()


def test_the_readme_and_the_demo_agree_with_the_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    rows = README.partition("| extra | adds |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", rows)) == extras.keys()
    assert extras["demo"] == [installation.REQUIREMENT]
    ion_where_it_has_wheels = f"{extras['ion'][0]}; python_version < '3.14'"
    assert extras[README_EXTRA] == [
        "dynaferry[parquet,query,excel,sql,iceberg]",
        ion_where_it_has_wheels,
    ]


def test_a_failed_install_of_the_emulator_is_explained_and_tried_again(monkeypatch, tmp_path):
    monkeypatch.setattr(installation, "find_spec", lambda name: None)
    monkeypatch.setattr(installation, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    for _ in range(2):
        with pytest.raises(DynaferryError, match=r"could not be installed.*dynaferry\[demo\]"):
            installation.emulator_python(print)


@pytest.mark.timeout(400)
@pytest.mark.parametrize(("origin", "extra"), [("wheel", README_EXTRA), ("git", "demo")])
def test_the_first_example_runs_when_installed_outside_the_checkout(
    origin, extra, monkeypatch, tmp_path
):
    program = install(origin, f"dynaferry[{extra}]")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shown = run(program, *re.search("dynaferry (.*)", EPILOG)[1].split()).stderr
    has_emulator = bool(list(Path("env").glob("lib/*/site-packages/ministack")))
    assert has_emulator == (extra == "demo") == ("installs its emulator" not in shown)
    assert "1,997 written, 3 rejected" in shown
    edited, undone, damaged, rewound = re.findall(r"s: (\d+) written(?:, [\d,]+ skipped)?\.", shown)
    assert edited == undone != "0"
    assert damaged == rewound != "0"
    assert "It is safe to switch" in shown
    assert list(Path("env").glob("lib/*/site-packages/dynaferry/py.typed"))


@pytest.mark.timeout(400)
def test_without_its_extra_ion_is_written_and_reading_it_is_refused(cli, db):
    program, table = install("wheel", "dynaferry"), db.create()
    assert not list(Path("env").glob("lib/*/site-packages/numpy"))
    run(program, "copy", write("a.csv", "id\na\n"), "a.ion")
    run(program, "copy", db.create(items=[item("a")]), "backup/", "--to-format", "ion")
    cli("copy", write("bad.ion", "{Item:\n"), table, "--rejects", "rejects.jsonl", status=1)

    for source in ("a.ion", "backup/", "rejects.jsonl"):
        refusal = run(program, "copy", source, table, status=2).stderr
        assert "pip install 'dynaferry[ion]'" in refusal
        assert "Nothing was written" in refusal
    table.holds()


def test_the_demo_loads_a_file_reads_no_credentials_and_can_stay_up(cli):
    write("config", "[profile mine]\ncredential_process = touch was-read\n")
    env = {"AWS_PROFILE": "mine", "AWS_CONFIG_FILE": "config", "AWS_ACCESS_KEY_ID": ""}
    shown = cli("demo", write("a.csv", "id,n\na,1\n"), "--type", "n:N", "--keep", env=env).out
    try:
        (stored,) = Table(Db(re.search(r"AWS_ENDPOINT_URL=(\S+)", shown)[1]), "demo").items()
        assert stored.items() >= item("a", n=1).items()
    finally:
        os.kill(int(re.search(r"kill (\d+)", shown)[1]), signal.SIGTERM)
    assert not Path("was-read").exists()
