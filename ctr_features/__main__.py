from ctr_features.cli import main

raise SystemExit(main())
