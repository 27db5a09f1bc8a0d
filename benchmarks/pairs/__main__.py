from benchmarks.pairs.run import main

raise SystemExit(main())
