from cautious.cli import run

run()
