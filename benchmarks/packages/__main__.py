from benchmarks.packages.run import main

raise SystemExit(main())
