"""`python -m photonsim`."""

from photonsim.cli import main

main()
