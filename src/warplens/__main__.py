from warplens.cli.main import main

main()
