from simbench.cli.main import main

raise SystemExit(main())
