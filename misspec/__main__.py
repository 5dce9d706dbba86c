from misspec.cli import main

raise SystemExit(main())
