"""The same as `cautious study uci`."""

from cautious.cli import run

if __name__ == "__main__":
    run("study", "uci")
