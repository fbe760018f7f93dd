"""The same as `cautious extract`."""

from cautious.cli import run

if __name__ == "__main__":
    run("extract")
