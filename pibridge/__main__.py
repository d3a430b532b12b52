from pibridge.cli import main

main()
