"""The same as `cautious evaluate`."""

from cautious.cli import run

if __name__ == "__main__":
    run("evaluate")
