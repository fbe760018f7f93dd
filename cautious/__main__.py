from cautious.cli import main

main()
