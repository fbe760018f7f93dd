"""The same as `cautious predict`."""

from cautious.cli import run

if __name__ == "__main__":
    run("predict")
