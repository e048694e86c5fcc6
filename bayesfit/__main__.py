"""`python -m bayesfit`."""

from bayesfit.cli import main

raise SystemExit(main())
