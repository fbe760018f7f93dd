"""The same as `cautious calibrate`."""

from cautious.cli import run

if __name__ == "__main__":
    run("calibrate")
