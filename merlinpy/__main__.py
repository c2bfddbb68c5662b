from merlinpy.cli import main

main()
