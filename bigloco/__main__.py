from bigloco.cli.main import main

main()
