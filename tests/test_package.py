import shutil
import subprocess
import sys

from tests.conftest import ROOT


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "cautious", source / "cautious")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run(
        [*install, "--target", tmp_path / "site", source], check=True, capture_output=True
    )
    shutil.rmtree(source)
    code = "import cautious.cli as cli; print(cli.__file__); cli.run('demo')"
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path / "site",
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.startswith(str(tmp_path / "site"))
    rows = {line.split()[0]: line.split() for line in result.stdout.splitlines() if line}
    assert float(rows["new"][3].rstrip("%")) > 85
    assert float(rows["new"][4]) < 1.6
    assert rows["noise"][-1] == rows["photographs"][-1] == "100.0%"
    assert (tmp_path / "site" / result.stderr.split()[-1]).stat().st_size > 100_000


def test_the_gpu_check_rehearses_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("OUT", str(tmp_path))
    subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu_check", "--rehearse"], cwd=ROOT, check=True
    )
    assert "blocked bfloat16 torch" in (tmp_path / "gpu-check.md").read_text(encoding="utf-8")
