"""``python -m pgmm``."""

from pgmm.cli.main import main

main()
