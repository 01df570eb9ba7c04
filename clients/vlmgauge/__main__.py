from vlmgauge.cli import main

main()
