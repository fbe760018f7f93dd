"""The real command in a process of its own, on a free port of loopback."""

import re
import subprocess
import sys
from contextlib import contextmanager


def serving(*arguments):
    return listening([sys.executable, "-m", "cautious", "serve", *arguments, "--port", 0])


@contextmanager
def listening(command):
    """Gives the process and the address that it prints."""
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (found := re.search(r"http://[\d.:]+", said)):
                said += (line := process.stderr.readline())
                assert line, said
            yield process, found[0]
        finally:
            process.kill()
