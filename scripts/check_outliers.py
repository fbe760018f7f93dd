"""The same as `cautious outliers`."""

from cautious.cli import run

if __name__ == "__main__":
    run("outliers")
