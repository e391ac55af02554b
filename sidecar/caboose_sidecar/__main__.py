from caboose_sidecar.cli import main

main()
