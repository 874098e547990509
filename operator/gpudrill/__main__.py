from gpudrill.cli.main import main

main()
