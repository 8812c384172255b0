"""The retrieval service, once it has taken the first advice."""

from _retrieval import main

raise SystemExit(main(preload=True))
