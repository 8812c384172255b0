"""The retrieval service, in three workers that each load its three models."""

from _kit import ADVICE
from _retrieval import main

raise SystemExit(main(preload="preload" in ADVICE))
