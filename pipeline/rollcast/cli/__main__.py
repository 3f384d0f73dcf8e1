from rollcast.cli.main import main

main()
