from livefaces.app.cli import main

raise SystemExit(main())
