"""The entry point of `python -m nonresponse`."""

from nonresponse.cli.main import main

main()
