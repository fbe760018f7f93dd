"""Commands in processes of their own, which are forked from one that has imported torch."""

import multiprocessing
import os
import re
import runpy
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["timm", "pytest", "cautious.serve.server", "cautious.jobs.demo"])
COMMAND = Path(__file__).parents[1] / "cautious" / "__main__.py"


def _run(program, arguments, out, err):
    for number, path in enumerate((out, err), 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    sys.argv = [program, *arguments]
    runpy.run_path(program, run_name="__main__")


@contextmanager
def started(program, *arguments):
    """Gives the process, and the files that get its output and its errors. Then it is killed."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        given = str(program), list(map(str, arguments)), out.name, err.name
        (process := FORKS.Process(target=_run, args=given)).start()
        try:
            yield process, out, err
        finally:
            process.kill()
            process.join()


def serving(*arguments):
    return listening(COMMAND, "serve", *arguments, "--port", 0)


@contextmanager
def listening(*command):
    """Gives the process, and the address that it prints. The process has the whole `link`."""
    with started(*command) as (process, _, err):
        said = ""
        while not (found := re.search(r"(http://[\d.:]+)\S*(?=\n)", said := said + err.read())):
            assert process.is_alive(), said + err.read()
            time.sleep(0.02)
        process.link = found[0]
        yield process, found[1]
