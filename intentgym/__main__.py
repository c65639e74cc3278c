from intentgym.cli import main

main()
