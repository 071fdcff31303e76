"""`python -m upn512.cli` is `upn`."""

from .main import main

raise SystemExit(main())
