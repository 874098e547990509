from gpudrill.trainer.cli import main

main()
