from insightseg.cli.main import main

main()
