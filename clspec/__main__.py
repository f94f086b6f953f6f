from clspec.cli import main

raise SystemExit(main())
